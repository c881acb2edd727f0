import numpy as np
import pytest
import torch

from survbind.data.bags import Bags
from survbind.data.batches import Batches
from survbind.data.patients import Input, Patients, Records
from survbind.models import Architecture
from survbind.models.records import RecordEncoder
from survbind.models.survbind.network import SurvBindNetwork
from survbind.models.survbind.pooling import AttentionPooling

LENGTHS = [3, 0, 1, 17, 0, 5]


def random_bags(lengths, width=6):
    random = np.random.default_rng(0)
    return [random.standard_normal((n, width), dtype=np.float32) if n else None for n in lengths]


@pytest.mark.parametrize("members", [1, 3])
def test_packed_pooling_equals_equation_1_for_each_patient_alone(members):
    torch.manual_seed(0)
    pooling = AttentionPooling(members, width=6, hidden=4)
    packed = Bags.gather(random_bags(LENGTHS), 6).pack()
    vectors = packed.vectors.requires_grad_()
    ours, _ = pooling(vectors[:, None], packed.owner, len(LENGTHS))

    projections, scorers = pooling.score[0].weight, pooling.score[2].weight[:, 0]
    expected = torch.stack(
        [
            torch.stack(
                [
                    (torch.tanh(bag @ V.T) @ w).softmax(0) @ bag
                    for V, w in zip(projections, scorers, strict=True)
                ]
            )
            for bag in vectors.split(LENGTHS)
        ]
    )
    torch.testing.assert_close(ours, expected)
    direction, inputs = torch.randn_like(ours), [vectors, *pooling.parameters()]
    torch.testing.assert_close(
        *(torch.autograd.grad(x, inputs, direction) for x in (ours, expected))
    )


def test_pooling_with_no_attention_is_the_mean():
    bags = Bags.gather(random_bags(LENGTHS), 6)
    packed = bags.pack()
    pooled, _ = AttentionPooling(1, 6, None)(packed.vectors[:, None], packed.owner, len(LENGTHS))
    np.testing.assert_allclose(pooled[:, 0], bags.means, atol=1e-6)


def test_packing_takes_the_right_vectors_in_any_order():
    original = random_bags(LENGTHS)
    packed = Bags.gather(list(original), 6).take(np.array([5, 1, 0])).pack()
    np.testing.assert_array_equal(packed.vectors, np.concatenate([original[5], original[0]]))
    assert packed.owner.tolist() == [0] * 5 + [2] * 3
    assert packed.present.tolist() == [True, False, True]


def two_modality_network(members=2, **architecture):
    layout = {n: {"kind": "features", "width": 6, "side": None, "hub": n == "a"} for n in "ab"}
    return SurvBindNetwork(members, layout, 4, Architecture(components=None, **architecture))


def test_an_absent_modality_gets_no_attention_and_keeps_its_gradients():
    network = two_modality_network()
    output = network([Bags.gather(random_bags(n), 6).pack() for n in ([2, 3], [0, 0])])
    assert output.attention[:, 0].eq(1).all()
    assert output.attention[:, 1].eq(0).all()
    output.hazards.sum().backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in network.parameters())


def test_modality_dropout_always_keeps_one():
    network = two_modality_network(members=50, modality_dropout=0.9)
    attention = network([Bags.gather(random_bags(n), 6).pack() for n in ([2, 3], [1, 0])]).attention
    torch.testing.assert_close(attention.sum(1), torch.ones(2, 50))
    assert attention[0].eq(0).any()


def test_members_share_no_weights():
    network = two_modality_network()
    network([Bags.gather(random_bags([2, 3]), 6).pack()] * 2).hazards[:, 0].sum().backward()
    assert all(parameter.grad[1].eq(0).all() for parameter in network.parameters())


@pytest.mark.parametrize("size", [None, 1, 4])
def test_processes_share_each_batch_and_every_patient_counts_once(size):
    bags = Bags.gather([np.full((2, 1), row, np.float32) for row in range(11)], 1)
    patients = Patients(np.arange(11), np.ones(11), np.ones(11, bool), {"a": Input(bags)})
    seen = []
    for rank in range(3):
        for batch in Batches(patients, size, rank=rank, world_size=3):
            rows = batch.inputs["a"].vectors[::2, 0].int().tolist()
            assert rows == batch.positions[batch.share].tolist()
            seen += rows
    assert sorted(seen) == list(range(11))


def test_a_gap_in_a_table_looks_like_a_real_value():
    numbers = np.array([*range(1, 12), np.nan], np.float32)[:, None]
    categories = np.array([7] * 6 + [9] * 5 + [0])[:, None]
    records = Records(numbers, categories, np.ones(12, bool))
    encoder = RecordEncoder()
    encoder.fit(records)
    encoded = encoder.encode(records)
    np.testing.assert_array_equal(encoded[-1], encoded[5])  # the median, and the commonest category
    unseen = Records(np.array([[6]], np.float32), np.array([[123]]), np.ones(1, bool))
    np.testing.assert_array_equal(encoder.encode(unseen), [[0, 0, 0]])
