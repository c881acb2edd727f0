"""What an earlier release saved still opens, and gives the predictions that it gave then."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT
from stored.backbone import write_backbone

from survbind.cli.main import main
from survbind.encoders import TextEncoder
from survbind.models.mranet.findings import TAGS


@pytest.fixture(
    autouse=True, params=sorted((ROOT / "tests/stored").glob("v*")), ids=lambda p: p.name
)
def stored(request, tmp_path):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    shutil.unpack_archive(tmp_path / "archived.tar.xz", tmp_path, filter="data")


def assert_predicts_as_it_did(model, table, store):
    options = [f"--run={model}", f"--data.table={table}", f"--data.features={store}", "--out=out"]
    assert main(["predict", *options, "--trainer.accelerator=cpu"]) == 0
    expected = pd.read_csv(f"{model}.csv")
    assert expected["risk"].nunique() == len(expected)
    found = pd.read_csv("out/predictions.csv")[expected.columns]
    pd.testing.assert_frame_equal(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("model", ["survbind", "mmd", "hgcn", "shaspec", "cox"])
def test_a_stored_model_is_served_its_stored_features(model, monkeypatch):
    monkeypatch.setattr(TextEncoder, "load", lambda *_: pytest.fail("a text was encoded again"))
    assert_predicts_as_it_did(model, "patients.csv", "features")


def test_the_stored_texts_encode_as_they_did():
    assert_predicts_as_it_did("survbind", "patients.csv", "empty")
    old, new = ({p.relative_to(s) for p in Path(s).rglob("*.h5")} for s in ("features", "empty"))
    assert old == new != set()


@pytest.mark.parametrize(
    "model",
    ["mranet", "whole_mranet", "multi_fuse", "image_only", "late_forest", "late_cph", "late_mlp"],
)
def test_a_stored_chest_model_predicts_as_it_did(model):
    write_backbone(Path("resnet"))
    assert_predicts_as_it_did(model, "studies.csv", "empty")


def test_a_newer_format_is_refused_before_anything_else_is_read(capsys):
    Path("mmd/model.json").write_text(json.dumps({"format_version": 2**10}))
    assert main(["predict", "--run=mmd", "--data.table=patients.csv"]) == 2
    assert "format version 1024" in capsys.readouterr().err


def test_the_tags_that_stored_weights_are_indexed_by_stay_in_place():
    """Changing these needs a migration."""
    assert " ".join(TAGS) == (
        "enlarged_cardiomediastinum cardiomegaly lung_opacity lung_lesion edema consolidation "
        "pneumonia atelectasis pneumothorax pleural_effusion pleural_other fracture "
        "support_devices degenerative curvature hyperinflation low_volumes granuloma aorta "
        "surgery left right"
    )


@pytest.mark.parametrize("command", ["test", "validate", "predict"])
@pytest.mark.parametrize("run", ["crossval", "fit", "chest"])
def test_a_stored_run_scores_and_predicts_as_it_did(run, command):
    shutil.unpack_archive("runs.tar.xz", ".", filter="data")
    assert main([command, f"--run={run}", "--out=out", "--trainer.accelerator=cpu"]) == 0
    found, expected = pd.read_csv("out/predictions.csv"), pd.read_csv(f"{run}-{command}.csv")
    pd.testing.assert_frame_equal(found, expected, rtol=1e-4, atol=1e-5)


def test_a_stored_checkpoint_predicts_and_a_stored_fold_explains(capsys):
    shutil.unpack_archive("runs.tar.xz", ".", filter="data")
    checkpoint = ["--config=fit/config.yaml", "--ckpt_path=fit/checkpoints/last.ckpt"]
    assert main(["predict", *checkpoint, "--out=out"]) == 0
    found, expected = pd.read_csv("out/predictions.csv"), pd.read_csv("fit-predict.csv")
    pd.testing.assert_frame_equal(found, expected, rtol=1e-4, atol=1e-5)
    assert main(["fit", *checkpoint, "--out=further"]) == 2
    assert "earlier format" in capsys.readouterr().err

    scored = pd.read_csv("crossval/predictions.csv").iloc[0]
    assert main(["explain", "--run=crossval", f"--patients={scored.patient_id}", "--out=why"]) == 0
    assert pd.read_csv("why/explanations.csv").risk.item() == pytest.approx(scored.risk, rel=1e-4)
