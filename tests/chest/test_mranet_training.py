"""Mixed precision, several processes, and going on after an interruption."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import save_yaml
from lightning.pytorch.plugins import MixedPrecision

import survbind
from survbind.models import MRANet
from survbind.models.mranet.report_stage import ReportStage
from survbind.study import trainers

STAGES = ["detector", "completer", "image_risk", "reports", "fusion"]
# With no linear path, all of the risk comes from parts that were trained in the given precision.
NETWORK_ALONE = {
    "model.survival.linear": False,
    "model.survival.batch_size": 32,
    "model.survival.learning_rate": 2e-3,
    "model.survival.dropout": 0,
    "model.reports.dropout": 0,
    "data.boxes": None,
}

pytestmark = pytest.mark.usefixtures("without_java")


@pytest.fixture
def real_float16(monkeypatch):
    """On a CPU, Lightning would turn `16-mixed` into bfloat16."""
    trainer = trainers.Trainer

    def with_scaler(**settings):
        if settings["precision"] == "16-mixed":
            plugin = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", 2.0**8))
            settings |= {"precision": None, "plugins": [*settings["plugins"], plugin]}
        return trainer(**settings)

    monkeypatch.setattr(trainers, "Trainer", with_scaler)


@pytest.fixture
def losses(monkeypatch):
    """Each training step's stage, autocast format and loss."""
    seen, step = [], MRANet.training_step

    def recording(model, batch, index):
        loss = step(model, batch, index)
        half = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
        seen.append((model.stage.name, half, loss.item()))
        return loss

    monkeypatch.setattr(MRANet, "training_step", recording)
    return seen


@pytest.fixture(scope="module")
def long_enough(gappy):
    steps = {"trainer.max_epochs": 8, "trainer.limit_val_batches": 0}
    steps |= {"model.reports.batch_size": 64, "model.text_encoder": None}
    return NETWORK_ALONE | steps | {"data.table": gappy[0].table, "model.reports.beams": 1}


@pytest.fixture(scope="module")
def in_float32(tmp_path_factory, chest_config, long_enough):
    options = long_enough | {"model.reports.half_precision": False}
    return survbind.fit(chest_config, out=tmp_path_factory.mktemp("float32"), overrides=options)


PRECISIONS = [("bf16-mixed", torch.bfloat16), ("16-mixed", torch.float16)]


@pytest.mark.parametrize(("precision", "dtype"), PRECISIONS)
def test_mixed_precision_ranks_as_float32_does(
    chest_config, long_enough, in_float32, real_float16, losses, precision, dtype
):
    run = survbind.fit(chest_config, overrides=long_enough | {"trainer.precision": precision})
    assert {step[:2] for step in losses} == {(stage, dtype) for stage in STAGES[2:]}
    assert np.isfinite([step[2] for step in losses]).all()
    expected = in_float32.metrics["c_index"]["value"]
    assert expected > 0.65
    assert run.metrics["c_index"]["value"] == pytest.approx(expected, abs=0.01)
    assert run.predictions.risk.nunique() == in_float32.predictions.risk.nunique()


@pytest.mark.parametrize(("precision", "dtype"), PRECISIONS)
def test_boxes_train_in_mixed_precision(chest_config, real_float16, losses, precision, dtype):
    options = {"trainer.precision": precision, "trainer.limit_train_batches": 2}
    run = survbind.fit(chest_config, overrides=options | {"model.stages": STAGES[:2]})
    assert {step[:2] for step in losses} == {(stage, dtype) for stage in STAGES[:2]}
    assert np.isfinite([step[2] for step in losses]).all()
    assert 0 < run.metrics["iou"]["value"] < 1


def test_an_interrupted_stage_goes_on_from_its_last_epoch(chest_config, losses, monkeypatch):
    options = {"data.boxes": None, "trainer.max_epochs": 3, "checkpoint_every": 0}
    whole = survbind.fit(chest_config, out="whole", overrides=options).predictions
    steps, mean_losses = losses.copy(), ReportStage.mean_losses
    before_last_epoch = 3 + 2 * 4

    def failing(stage, examples):
        if len(losses) > before_last_epoch:
            raise ZeroDivisionError
        return mean_losses(stage, examples)

    losses.clear()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(ReportStage, "mean_losses", failing)
        survbind.fit(chest_config, out="broken", overrides=options)
    losses.clear()
    resumed = survbind.fit(chest_config, out="broken", overrides=options).predictions
    assert losses == steps[before_last_epoch:]
    pd.testing.assert_frame_equal(resumed, whole)


_WATCHED = """
import os, sys, torch
from survbind.cli.main import main
from survbind.models import MRANet
from survbind.models.mranet import features

seen, encode = {"encoded": 0}, features.encode_batch

def counting(network, pixels, boxes):
    seen["encoded"] += len(pixels)
    return encode(network, pixels, boxes)

def before_step(model, optimiser):
    gradients = {n: p.grad.clone() for n, p in model.named_parameters() if p.grad is not None}
    seen.setdefault(model.stage.name, gradients)
    torch.save(seen, f"seen-{model.trainer.world_size}-{model.global_rank}.pt")

if __name__ == "__main__":
    features.encode_batch, MRANet.on_before_optimizer_step = counting, before_step
    sys.exit(main())
"""


def test_two_processes_share_the_encoding_and_have_the_gradients_of_one(chest_config, monkeypatch):
    Path("watched.py").write_text(_WATCHED)
    options = NETWORK_ALONE | {
        "data.boxes": chest_config["data"]["init_args"]["boxes"],
        "data.features": "features",
        "model.boxes": "table",  # each process draws its own augmentation for the detector
        "model.reports.half_precision": False,
        "model.reports.batch_size": 1,  # so that one process has no study at all
        "model.survival.batch_size": 11,
        # Adam would blow rounding errors up, and later stages would then start from other weights.
        "model.survival.learning_rate": 1e-9,
        "model.reports.learning_rate": 1e-9,
    }
    command = [sys.executable, "watched.py", "fit", "--config", save_yaml(chest_config)]
    finished = subprocess.run(
        [*command, "--out=two", "--trainer.devices=2", *(f"--{k}={v}" for k, v in options.items())],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert finished.returncode == 0, finished.stderr
    assert all(finished.stderr.count(f"Training the {stage} stage") == 1 for stage in STAGES)

    watcher = {"__name__": "watched"}
    exec(_WATCHED, watcher)
    monkeypatch.setattr(MRANet, "on_before_optimizer_step", watcher["before_step"])
    alone = survbind.fit(chest_config, out="one", overrides=options)
    one, *two = (torch.load(f"seen-{name}.pt") for name in ("1-0", "2-0", "2-1"))
    assert [own["encoded"] for own in two] == [17, 16]
    for own in two:
        for stage in STAGES[2:]:
            torch.testing.assert_close(own[stage], one[stage], rtol=1e-3, atol=1e-5)
    shared = pd.read_csv("two/predictions.csv", keep_default_na=False)
    np.testing.assert_allclose(shared.risk, alone.predictions.risk, rtol=1e-3)
