"""Real kills, and a disk that really fills."""

import resource
import signal
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
from filelock import FileLock
from helpers import config_for, portable_table, save_table, save_yaml
from processes import finish, start

import survbind
from survbind import InputError
from survbind.cli.main import main
from survbind.study.directory import RunDirectory

EPOCHS = 4


@pytest.fixture
def study(cohort):
    config = config_for(save_table(portable_table(cohort)), epochs=EPOCHS)
    config["trainer"]["callbacks"] = [{"class_path": "watchers.Killer"}]
    config["data"]["init_args"] |= {"split": "split", "folds": 2, "batch_size": 32}
    compare = {"seeds": [0, 1], "models": {"network": {}}, "protocol": "fit"}
    settings = {"model": {"linear": False}, "checkpoint_every": 0, "compare": compare}
    return save_yaml(config | settings)


def epochs_run():
    epochs = list(map(int, Path("epochs.log").read_text().split()))
    Path("epochs.log").unlink()
    return epochs


@pytest.mark.parametrize(("command", "models"), [("fit", 1), ("crossval", 3), ("compare", 2)])
def test_a_killed_run_resumes_to_the_same_result(study, command, models):
    in_last_models_third_epoch = str((models - 1) * EPOCHS + 3)
    finish(start(command, "--config", study, KILL_IN=in_last_models_third_epoch), -signal.SIGKILL)
    assert not Path("runs", command, "predictions.csv").exists()
    epochs_run()

    changed = [command, "--config", study, "--out", f"runs/{command}"]
    table = pd.read_csv("table.csv")
    save_table(table.assign(age=table["age"][::-1].to_numpy()), "other.csv")
    Path("table.csv").rename("kept.csv")
    Path("other.csv").rename("table.csv")
    assert main(changed) == 2
    Path("kept.csv").replace("table.csv")
    assert main([*changed, "--model.learning_rate=0.1"]) == 2

    assert main([command, "--config", study]) == 0
    assert epochs_run() == [2, 3]
    assert main([command, "--config", study, "--out", "whole"]) == 0
    for file in ("predictions.csv", "metrics.json"):
        assert Path("runs", command, file).read_text() == Path("whole", file).read_text()


def test_a_full_disk_leaves_no_damaged_file_and_the_run_goes_on(study, capsys):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        status = main(["fit", "--config", study, "--out", "run"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 2 and "File too large" in capsys.readouterr().err
    assert not list(Path("run/checkpoints").iterdir())
    assert survbind.fit(study, out="run").metrics == survbind.fit(study, out="other").metrics


def test_two_jobs_never_share_a_run_directory(study):
    with FileLock("run/.lock"), pytest.raises(InputError, match="Another job is writing"):
        survbind.fit(study, out="run")


def test_another_tools_folder_is_left_alone(study):
    Path("run").mkdir()
    Path("run/run.json").write_text('{"finished": false}')
    with pytest.raises(InputError, match="not a run directory"):
        survbind.fit(study, out="run", overrides={"overwrite": True})


@pytest.mark.parametrize("devices", [1, 2])
def test_sigterm_exits_with_143_and_says_how_to_resume(study, devices):
    command = ["fit", "--config", study, "--out=run", f"--trainer.devices={devices}"]
    stopped = {"KILL_IN": "3", "KILL_WITH": "SIGTERM"}
    output = finish(start(*command, **stopped), 143)
    assert "Run the same command again to resume" in output and "Traceback" not in output
    assert not Path("run/model").exists()
    assert "Resuming" in finish(start(*command))
    assert Path("run/model/model.json").exists()


def test_ctrl_c_in_training_exits_with_130(study):
    output = finish(start("fit", "--config", study, KILL_IN="2", KILL_WITH="SIGINT"), 130)
    assert "The same command goes on" in output


def test_overwriting_keeps_the_finished_run_until_the_new_one_is_whole(study):
    def contents():
        files = (file for file in Path("run").glob("[!.]*/*") if file.is_file())
        return {file: file.read_bytes() for file in [*files, Path("run/predictions.csv")]}

    first = survbind.fit(study, out="run")
    before, command = contents(), ["fit", "-c", study, "--out=run", "--seed_everything=1"]
    epochs_run()
    finish(start(*command, "--overwrite", KILL_IN="3"), -signal.SIGKILL)
    assert contents() == before
    assert survbind.test("run", out="tested").metrics == first.metrics
    epochs_run()

    assert main([*command, "--overwrite"]) == 0
    assert epochs_run() == [2, 3]
    assert contents().keys() == before.keys() and contents() != before
    assert not Path("run/.next").exists()


@pytest.mark.parametrize("renames", [1, 12, 16])
def test_a_run_that_is_cut_off_as_it_replaces_another_is_not_lost(study, monkeypatch, renames):
    survbind.fit(study, out="run")
    expected = survbind.fit(study, out="other", overrides={"seed_everything": 1}).metrics
    move_up, replace, done = RunDirectory._move_up, Path.replace, count()

    def failing(source, target):
        if next(done) == renames:
            raise OSError("cut off")
        return replace(source, target)

    def cut_off(directory):
        monkeypatch.setattr(Path, "replace", failing)
        move_up(directory)

    monkeypatch.setattr(RunDirectory, "_move_up", cut_off)
    with pytest.raises(OSError, match="cut off"):
        survbind.fit(study, out="run", overrides={"seed_everything": 1, "overwrite": True})
    monkeypatch.setattr(RunDirectory, "_move_up", move_up)
    with pytest.raises(InputError, match="finished run"):
        survbind.fit(study, out="run")
    assert survbind.test("run").metrics == expected
