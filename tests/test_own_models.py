"""A user's own model class, and model folders that come from someone else."""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import config_for, numbers, of_class, portable_table, save_table

import survbind
from survbind import InputError

SOURCE = """
from pathlib import Path

import torch
from torch import nn

from survbind.errors import InputError
from survbind.models.baselines.layers import BagEncoder
from survbind.models.baselines.rival import Risks, Rival


class Network(nn.Module):
    def __init__(self, widths, width):
        super().__init__()
        self.encoders = nn.ModuleList(BagEncoder(own, width, 0) for own in widths)
        self.head = self.tied_head = nn.Linear(width, 1)

    def forward(self, inputs):
        pooled = [encode(bags) for encode, bags in zip(self.encoders, inputs)]
        return Risks(self.head(torch.stack(pooled).sum(0)), {})


class Sum(Rival):
    def __init__(self, width: int = 4, fails: bool = False, **kwargs):
        super().__init__(**kwargs)
        self.width, self.fails = width, fails

    def new_network(self, widths):
        return Network(widths, self.width)

    def on_train_start(self):
        if self.fails:
            raise InputError("Training diverged.")
        with Path("trained.log").open("a") as log:
            print(self.width, file=log)
"""
OWN = {"model": {"class_path": "own_model.Sum"}}


@pytest.fixture
def library(tmp_path, monkeypatch):
    """A folder as PYTHONPATH would add it."""
    (tmp_path / "library").mkdir()
    (tmp_path / "library/own_model.py").write_text(SOURCE)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "library")])
    yield tmp_path / "library"
    sys.modules.pop("own_model", None)


@pytest.fixture
def study(cohort):
    config = config_for(cohort.table, epochs=1)
    config["data"]["init_args"]["split"] = "split"
    return config


def widths_trained():
    widths = list(map(int, Path("trained.log").read_text().split()))
    Path("trained.log").write_text("")
    return widths


def rows(**widths):
    models = {name: {"model": {"width": abs(w), "fails": w < 0}} for name, w in widths.items()}
    return {"compare": {"models": models}}


def test_a_users_class_is_fitted_applied_and_compared(library, study):
    run = survbind.fit(study, OWN, out="run")
    del sys.modules["own_model"]
    again = numbers(survbind.predict("run").predictions)
    pd.testing.assert_frame_equal(again.loc[run.predictions.patient_id], numbers(run.predictions))
    compared = survbind.compare(study, OWN, rows(own=4)).metrics[""]["own"]
    assert compared["c_index"]["value"] == pytest.approx(run.metrics["c_index"]["value"])

    del sys.modules["own_model"]
    (library / "own_model.py").unlink()
    with pytest.raises(InputError, match=r"own_model.*PYTHONPATH"):
        survbind.predict("run")


@pytest.mark.parametrize(
    ("mended", "trained"),
    [(rows(a=2, b=3, c=5), [3]), ({"compare": {"only": ["a", "c"]}}, [])],
    ids=["corrected", "left out"],
)
def test_a_failing_row_loses_no_other_rows_work(library, study, mended, trained):
    failing = rows(a=2, b=-3, c=5)
    with pytest.raises(InputError, match=r"(?s)b, seed 0: Training diverged.*--out run"):
        survbind.compare(study, OWN, failing, out="run")
    assert widths_trained() == [2, 5]
    survbind.compare(study, OWN, failing, mended, out="run")
    assert widths_trained() == trained


def test_a_run_is_not_resumed_after_its_class_was_edited(library, study):
    with pytest.raises(InputError, match="diverged"):
        survbind.compare(study, OWN, rows(a=2, b=-3), out="run")
    (library / "own_model.py").write_text(SOURCE.replace(".sum(0)", ".mean(0)"))
    with pytest.raises(InputError, match="unfinished run of other"):
        survbind.compare(study, OWN, rows(a=2, b=-3), out="run")


@pytest.fixture
def received(fit_run, tmp_path, monkeypatch):
    """A model that was sent to us, and a way to change its settings. As in a notebook, or with
    `python -m survbind`, the working directory is on the path."""
    folder = shutil.copytree(fit_run.directory / "model", tmp_path / "sent/model")
    monkeypatch.syspath_prepend(tmp_path)

    def with_settings(change):
        manifest = json.loads((folder / "model.json").read_text())
        change(manifest["settings"])
        (folder / "model.json").write_text(json.dumps(manifest))
        return folder

    return with_settings


def as_model(name):
    return lambda settings: settings["model"].update(class_path=name)


def as_encoder(name):
    report = ("data", "init_args", "modalities", "report", "init_args")

    def change(settings):
        for key in report:
            settings = settings[key]
        settings["encoder"] = name

    return change


@pytest.mark.parametrize(
    ("module", "naming"),
    [
        ("beside", as_model),
        ("sent.model.within", as_model),
        ("étranger", as_model),
        ("by_name_alone", as_encoder),
    ],
)
def test_code_that_comes_with_a_model_is_not_run(received, cohort, module, naming):
    Path(f"{module.replace('.', '/')}.py").write_text("open('ran', 'w').close()")
    with pytest.raises(InputError) as refusal:
        survbind.predict(received(naming(f"{module}.Model")), cohort.table)
    assert not Path("ran").exists()
    assert "Code that comes with a model is never run" in str(refusal.value)


@pytest.mark.parametrize(
    "change",
    [
        lambda settings: settings["data"]["init_args"].update(time="${oc.env:WANDB_MODE}"),
        lambda settings: settings["data"]["init_args"].update(features="elsewhere"),
        lambda settings: settings.update(out="elsewhere", overwrite=True),
    ],
    ids=["environment", "store", "out"],
)
def test_a_model_reads_no_variable_and_chooses_no_folder(received, cohort, change):
    with pytest.raises(InputError, match="survbind did not write"):
        survbind.predict(received(change), cohort.table)
    assert not Path("elsewhere").exists()


def test_a_model_does_not_name_its_authors_home(cohort, bert, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "alice"))
    config = config_for(cohort.table, shutil.copytree(bert, home / "bert"), "features")
    side = save_table(portable_table(cohort)[["patient_id", "age"]], home / "side.csv")
    config["data"]["init_args"]["modalities"]["clinical"] = of_class(
        "data.Columns", table=str(side)
    )
    survbind.fit(config, {"model": {"class_path": "survbind.models.Cox"}}, out="run")
    assert "alice" not in Path("run/model/model.json").read_text()
    monkeypatch.setenv("HOME", str(home.rename(tmp_path / "bob")))
    assert len(survbind.predict("run").predictions) == 151
