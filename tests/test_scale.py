"""Streaming, the budget of tiles, long bags and mixed precision."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import config_for, numbers
from lightning.pytorch.plugins import MixedPrecision

import survbind
from survbind.data.bags import Bags, PackedBags
from survbind.data.batches import Batches
from survbind.data.patients import Input, Patients
from survbind.models.survbind.network import Architecture, ModalityEncoder
from survbind.precision import fast_dtype
from survbind.study.config import Config
from survbind.synthetic import generate_cohort


def patients_with(lengths, width=1):
    """Each vector holds its own number."""
    numbered = np.arange(sum(lengths), dtype=np.float32)[:, None].repeat(width, 1)
    bags = [bag if len(bag) else None for bag in np.split(numbered, np.cumsum(lengths)[:-1])]
    rows = np.arange(len(lengths))
    return Patients(rows, rows + 1.0, rows > 0, {"slide": Input(Bags.gather(bags, width))})


@pytest.mark.parametrize("components", [None, 4])
def test_a_streamed_cohort_gives_the_same_predictions(cohort, components):
    config = config_for(cohort.table)
    options = {"data.split": "split", "model.linear": False}
    options["model.architecture.components"] = components
    tight = options | {"data.memory_gb": 1e-5}
    data = Config.parse("fit", ["--data.memory_gb=0.00001"], [config]).data()
    data.load()
    assert data.patients.bags["slide"].streamed
    held, streamed = (survbind.fit(config, overrides=own).predictions for own in (options, tight))
    pd.testing.assert_frame_equal(numbers(streamed), numbers(held), rtol=1e-3, atol=1e-4)


def test_a_huge_bag_is_thinned_to_the_budget_and_others_stay_whole():
    lengths = [200_000, 30, 0, 500, 41]
    seen = set()
    for epoch in range(4):
        batches = Batches(patients_with(lengths), 64, lambda e=epoch: [e], tiles=5000)
        for batch in batches:
            bags = batch.inputs["slide"]
            assert len(bags.vectors) <= 5000
            for own, row in enumerate(batch.positions.tolist()):
                tiles = bags.vectors[bags.owner == own, 0].long().tolist()
                whole = range(sum(lengths[:row]), sum(lengths[: row + 1]))
                assert len(set(tiles)) == len(tiles) and set(tiles) <= set(whole)
                assert len(tiles) > 4000 if row == 0 else tiles == list(whole)
                seen |= set(tiles)
    assert len(seen) > 10_000, "each epoch sees other tiles"


def test_prediction_sees_every_tile():
    packed = [batch.inputs["slide"] for batch in Batches(patients_with([200_000, 30, 0, 500]))]
    assert torch.cat([bags.vectors for bags in packed])[:, 0].tolist() == list(range(200_530))


@pytest.mark.parametrize("architecture", [Architecture(), Architecture(8, None, None)])
def test_long_bags_pool_in_place_as_they_do_packed(architecture):
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    bags = [random.standard_normal((n, 80), np.float32) if n else None for n in (3000, 0, 1, 900)]
    loose = Bags.gather(bags, 80).pack()
    assert loose.pieces
    layout = {"kind": "features", "width": 80, "side": None, "hub": False}
    encoder = ModalityEncoder(3, layout, architecture).eval()
    encoder.fit(loose.vectors.numpy(), loose.vectors.numpy().mean(axis=0), 400)
    results = []
    for given in (loose, PackedBags(loose.vectors, loose.owner, loose.present)):
        output = encoder(given)
        results.append(
            [output, *torch.autograd.grad(output.square().sum(), list(encoder.parameters()))]
        )
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(encoder(loose).float(), results[0][0], rtol=0.05, atol=0.005)


def test_mixed_precision_ranks_patients_as_float32_does(tmp_path, monkeypatch):
    config = config_for(generate_cohort(tmp_path, 800, tiles=6, width=12).table, epochs=5)
    options = {"data.split": "split", "model.linear": False, "model.members": 2}
    runs = {
        precision: survbind.fit(config, overrides=options | {"trainer.precision": precision})
        for precision in ("32-true", "bf16-mixed")
    }
    # On a CPU, Lightning would replace float16 by bfloat16, and scale no gradient.
    plugin = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu"))
    connector = "lightning.pytorch.trainer.connectors.accelerator_connector._AcceleratorConnector"
    monkeypatch.setattr(f"{connector}._check_and_init_precision", lambda _: plugin)
    runs["16-mixed"] = survbind.fit(config, overrides=options)
    assert plugin.scaler.state_dict()["_growth_tracker"] > 0

    exact = runs.pop("32-true")
    assert exact.metrics["c_index"]["value"] > 0.7
    for run in runs.values():
        assert not run.predictions["risk"].equals(exact.predictions["risk"])
        assert run.predictions["risk"].is_unique
        gap = run.metrics["c_index"]["value"] - exact.metrics["c_index"]["value"]
        assert abs(gap) < 0.01


def test_a_cpu_without_native_bfloat16_stays_in_float32(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    assert fast_dtype(torch.device("cpu")) == torch.float32
