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
