"""MMD, HGCN and ShaSpec: their formulas, and whole runs with missing modalities."""

import os
import subprocess
import sys
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ROOT, config_for, numbers, of_class, portable_table, save_table, save_yaml
from lifelines.utils import concordance_index
from torch.nn import functional

import survbind
from survbind.data.bags import PackedBags
from survbind.models.baselines.graph import GraphSage
from survbind.models.baselines.hgcn import HGCNNetwork, TransformerBlock
from survbind.models.baselines.layers import keep_some
from survbind.models.baselines.mmd import MMDNetwork
from survbind.models.baselines.shaspec import ShaSpecNetwork
from survbind.synthetic import generate_cohort

WIDTHS = [5, 3, 4]
LENGTHS = np.array([[3, 1, 2], [4, 0, 1], [0, 1, 0], [2, 1, 0]])
NETWORKS = {
    "MMD": lambda: MMDNetwork(WIDTHS, 6, 8, 0.5, 0),
    "HGCN": lambda: HGCNNetwork(WIDTHS, 8, 0),
    "ShaSpec": lambda: ShaSpecNetwork(WIDTHS, 8, 0),
}
SETTINGS = {"MMD": {}, "HGCN": {"width": 32, "learning_rate": 3e-3}, "ShaSpec": {}}


def bags_of(lengths):
    torch.manual_seed(0)
    return [
        PackedBags(
            torch.randn(own.sum(), width),
            torch.from_numpy(np.repeat(np.arange(len(own)), own)),
            torch.from_numpy(own > 0),
        )
        for own, width in zip(lengths.T, WIDTHS, strict=True)
    ]


def test_mmd_rebuilds_every_real_modality_from_the_mean_of_those_kept():
    inputs, network = bags_of(LENGTHS), NETWORKS["MMD"]()
    torch.manual_seed(1)
    risks = network(inputs)
    torch.manual_seed(1)
    kept = keep_some(torch.from_numpy(LENGTHS > 0), 0.5).numpy()
    assert kept.sum() < (LENGTHS > 0).sum()
    for patient, lengths in enumerate(LENGTHS):
        real = {m: network.encoders[m](inputs[m])[patient] for m in np.flatnonzero(lengths)}
        mean = torch.stack([network.expanders[m](real[m]) for m in real if kept[patient, m]]).mean(
            0
        )
        errors = [functional.mse_loss(network.decoders[m](mean), real[m]) for m in real]
        expected = sum(errors) / len(real)
        torch.testing.assert_close(risks.penalties["reconstruction"][patient], expected)
        torch.testing.assert_close(risks.log_ratios[patient], network.head(mean))


def test_shaspec_equals_its_formulas():
    inputs, network = bags_of(LENGTHS), NETWORKS["ShaSpec"]()
    risks = network(inputs)
    for patient, lengths in enumerate(LENGTHS):
        pooled = {m: network.encoders[m](inputs[m])[patient] for m in np.flatnonzero(lengths)}
        r = {m: network.shared(own) for m, own in pooled.items()}
        s = {m: network.specific[m](own) for m, own in pooled.items()}
        features = [
            r[m] + network.composition(torch.cat([r[m], s[m]]))
            if m in r
            else sum(r.values()) / len(r)
            for m in range(3)
        ]
        distances = [functional.l1_loss(r[a], r[b]).item() for a, b in combinations(r, 2)]
        mistakes = [
            functional.cross_entropy(network.classifier(s[m]), torch.tensor(m)).item() for m in s
        ]
        found = {name: own[patient].item() for name, own in risks.penalties.items()}
        expected = {"alignment": np.mean(distances or 0), "classification": np.mean(mistakes)}
        assert found == pytest.approx(expected, rel=1e-5)
        torch.testing.assert_close(risks.log_ratios[patient], network.head(torch.cat(features)))


def test_hgcn_rebuilds_the_hidden_tokens_from_one_alone():
    inputs, network = bags_of(LENGTHS), NETWORKS["HGCN"]()
    torch.manual_seed(1)
    found = network(inputs).penalties["reconstruction"]
    torch.manual_seed(1)
    visible = keep_some(torch.from_numpy(LENGTHS > 0), 1)
    mae, everything = network.autoencoder, torch.ones(1, 3, dtype=torch.bool)
    for patient, lengths in enumerate(LENGTHS):
        real = {m: network.branches[m].encode(inputs[m])[1][patient] for m in lengths.nonzero()[0]}
        shown = visible[patient].nonzero().item()
        encoded = mae.encoder((real[shown] + mae.position[shown])[None, None], everything[:, :1])
        filled = torch.stack([encoded[0, 0] if m == shown else mae.mask for m in range(3)])
        rebuilt = mae.output(mae.decoder((filled + mae.position)[None], everything))[0]
        errors = [functional.mse_loss(rebuilt[m], real[m]).item() for m in real if m != shown]
        assert found[patient].item() == pytest.approx(np.mean(errors or 0), rel=1e-5)


def test_the_transformer_block_equals_pytorchs():
    block = TransformerBlock(8)
    reference = torch.nn.TransformerEncoderLayer(8, 4, 8, 0, batch_first=True, norm_first=True)
    attention = reference.self_attn
    attention.in_proj_weight, attention.in_proj_bias = block.project[1].parameters()
    attention.out_proj = block.merge
    reference.linear1, reference.linear2 = block.feed[1][0], block.feed[1][3]
    tokens, visible = torch.randn(4, 3, 8), torch.from_numpy(LENGTHS > 0)
    expected = reference(tokens, src_key_padding_mask=~visible)
    torch.testing.assert_close(block(tokens, visible), expected)


@pytest.mark.parametrize("located", [True, False])
def test_the_graph_layer_equals_a_dense_adjacency_matrix(located):
    grid = [(x, y) for x in range(4) for y in range(3) if (x, y) != (1, 1)] + [(9, 9)]
    rows = [(0, 0, *at) for at in grid] + [(0, 1, *at) for at in grid[:5]]
    rows += [(0, 2, np.nan, np.nan)] * 3 + [(2, 3, np.nan, np.nan)] * 2 + [(3, 4, 0, 0)]
    owner, places = np.array(rows)[:, 0].astype(int), np.array(rows, np.float32)[:, 1:]
    adjacent = owner[:, None] == owner
    if located:
        touching = np.abs(places[:, None, 1:] - places[:, 1:]).max(-1) == 1
        loose = np.isnan(places[:, 1])
        adjacent &= (touching & (places[:, :1] == places[:, 0])) | (loose[:, None] & loose)
    vectors, layer = torch.randn(len(rows), 5), GraphSage(5, 7)
    means = torch.tensor(adjacent / adjacent.sum(1, keepdims=True).clip(1)).float() @ vectors
    present = torch.tensor([True, False, True, True])
    bags = PackedBags(vectors, torch.from_numpy(owner), present, places if located else None)
    torch.testing.assert_close(layer(bags), layer.own(vectors) + layer.neighbours(means))


def test_modality_dropout_keeps_one_and_drops_the_others_at_its_rate():
    torch.manual_seed(0)
    present = torch.tensor([[True, False, True, True]]).repeat(20_000, 1)
    kept = keep_some(present, 0.5)
    assert kept.any(1).all() and not kept[:, 1].any()
    assert kept[:, [0, 2, 3]].float().mean(0).tolist() == pytest.approx(
        [0.5 + 1 / 24] * 3, abs=0.01
    )


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("lengths", [LENGTHS[:0], LENGTHS[2:3], 0 * LENGTHS])
def test_every_weight_gets_a_finite_gradient_whatever_is_absent(name, lengths):
    network, inputs = NETWORKS[name](), bags_of(lengths)
    inputs[0].places = np.empty((0, 3), np.float32)
    with torch.autocast("cpu", torch.bfloat16):
        risks = network(inputs)
    assert {penalty.dtype for penalty in risks.penalties.values()} == {torch.float32}
    (risks.log_ratios.sum() + sum(risks.penalties.values()).sum()).backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())


@pytest.fixture(scope="module")
def truth(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rivals")
    return generate_cohort(folder, patients=800, tiles=16, width=8, censored=0.4)


@pytest.mark.parametrize("name", SETTINGS)
def test_learns_the_signal_with_missing_modalities_and_predicts_each_patient_alone(truth, name):
    config = config_for(truth.table, epochs=10)
    config["model"] = of_class(f"models.{name}", **SETTINGS[name])
    run = survbind.fit(config, out="run", overrides={"data.split": "split"})
    table, found = portable_table(truth), run.predictions
    tested = (table.split == "test").to_numpy()
    assert (table.slide[tested] == "").any() and (table.slide[~tested] == "").any()
    c_index = concordance_index(found.time, -found.risk, found.event)
    clinical, ridge = (run.baselines[n]["c_index"]["value"] for n in ("cox_clinical", "ridge_cox"))
    assert c_index > max(0.65, clinical + 0.05, ridge - 0.05)
    assert found.survival_900.mean() == pytest.approx(truth.survival(900)[tested].mean(), abs=0.05)

    few = survbind.predict("run/model", save_table(table[tested][::-20])).predictions
    pd.testing.assert_frame_equal(numbers(few), numbers(found).loc[few.patient_id], rtol=1e-4)


def test_an_ensemble_on_unreduced_features_trains_in_mixed_precision(cohort):
    model = of_class("models.HGCN", width=8, members=5, components=None)
    options = {"data.split": "split", "trainer.precision": "bf16-mixed"}
    run = survbind.fit(config_for(cohort.table) | {"model": model}, overrides=options)
    assert np.isfinite(numbers(run.predictions)).all(axis=None)
    assert len(survbind.validate(run.directory).predictions) == 151 - len(run.predictions)


def test_two_processes_fit_as_one_does(cohort):
    """Batches of three often have no event, and leave a process with no patient to train on."""
    model = {"class_path": "plain_descent.ShaSpecByDescent", "init_args": {"dropout": 0}}
    config = config_for(cohort.table, epochs=1) | {"model": model}
    config["data"]["init_args"] |= {"batch_size": 3, "split": "split"}
    file = save_yaml(config)
    command = [sys.executable, "-m", "survbind", "fit", "--out=two", "--trainer.devices=2"]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    finished = subprocess.run(
        [*command, f"--config={file}"],
        env=os.environ | {"GLOO_SOCKET_IFNAME": loopback, "PYTHONPATH": str(ROOT / "tests")},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert finished.returncode == 0, finished.stderr
    one, two = survbind.fit(file).predictions, pd.read_csv("two/predictions.csv")
    pd.testing.assert_frame_equal(numbers(two), numbers(one), rtol=1e-4)
