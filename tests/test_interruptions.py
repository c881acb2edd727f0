"""Real kills, and a disk that really fills."""

import resource
import signal
from pathlib import Path

import pandas as pd
import pytest
from filelock import FileLock
from helpers import config_for, portable_table, save_table, save_yaml
from processes import finish, start

import survbind
from survbind import InputError
from survbind.cli.main import main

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


@pytest.mark.parametrize(("command", "models"), [("fit", 1), ("crossval", 2), ("compare", 2)])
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
