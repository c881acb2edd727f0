"""What a command may, and may not, delete or go on from."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from filelock import FileLock
from helpers import config_for, portable_table, save_table

import survbind
from survbind import InputError
from survbind.study.identity import run_identity
from survbind.study.opening import OpenRun

COX = {"model": {"class_path": "survbind.models.Cox"}}
OVERWRITE = {"overwrite": True}


@pytest.fixture(scope="module")
def cox(cohort, tmp_path_factory):
    return survbind.fit(config_for(cohort.table), COX, out=tmp_path_factory.mktemp("cox")).directory


def put(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("mine")
    return Path(name)


@pytest.mark.parametrize("command", [survbind.predict, survbind.explain])
def test_applying_a_model_leaves_an_unfinished_training_alone(cox, command):
    checkpoint = put("training/checkpoints/fold-0.ckpt")
    Path("training/run.json").write_text(json.dumps({"command": "crossval", "finished": False}))
    with pytest.raises(InputError, match="unfinished run"):
        command(cox, out="training")
    assert checkpoint.exists()


def test_applying_a_model_respects_the_lock(cox):
    with FileLock("out/.lock"), pytest.raises(InputError, match="Another job is writing"):
        survbind.predict(cox, out="out", overrides=OVERWRITE)


def test_overwriting_removes_only_what_the_earlier_command_writes(cohort, cox):
    survbind.predict(cox, out="project")
    mine = [put(f"project/{name}") for name in ("config.yaml", "model/a.py", "store/.b.partial")]
    survbind.predict(cox, out="project", overrides=OVERWRITE)
    with pytest.raises(InputError, match="would be replaced"):
        survbind.fit(config_for(cohort.table), COX, out="project", overrides=OVERWRITE)
    assert [file.read_text() for file in mine] == ["mine"] * 3


def test_a_shared_store_in_the_run_directory_keeps_another_jobs_scratch_file(cohort):
    scratch = put("runs/features/slide/.another.partial")
    survbind.fit(config_for(cohort.table), COX, out="runs")
    assert scratch.exists()


def test_no_page_of_an_earlier_explanation_is_left_behind(cox):
    survbind.explain(cox, out="out", patients=[survbind.predict(cox).predictions.patient_id[0]])
    survbind.predict(cox, out="out", overrides=OVERWRITE)
    assert not Path("out/pages").exists()


def test_two_predictions_at_once_get_a_folder_each(cox, cohort, monkeypatch):
    run, load_data = shutil.copytree(cox / "model", "model"), OpenRun.load_data

    def while_another_finishes(*arguments):
        monkeypatch.setattr(OpenRun, "load_data", load_data)
        survbind.predict(run, save_table(portable_table(cohort)[:3]))
        return load_data(*arguments)

    monkeypatch.setattr(OpenRun, "load_data", while_another_finishes)
    survbind.predict(run, cohort.table)
    assert [len(pd.read_csv(f"runs/predict{n}/predictions.csv")) for n in ("", "-2")] == [3, 151]


@pytest.mark.parametrize("setting", ["decoder", "detector_run"])
def test_other_weights_under_the_same_name_make_another_run(cox, setting):
    weights = shutil.copytree(cox / "model", Path("frozen")) / "weights-0.safetensors"
    tree = {"data": {}, "model": {"init_args": {setting: "frozen"}}}
    before = run_identity(tree, "")
    weights.touch()
    assert run_identity(tree, "") == before
    weights.write_bytes(b"other")
    assert run_identity(tree, "") != before
