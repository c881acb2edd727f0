"""Real processes, over gloo on loopback."""

import os
import subprocess
import sys

import pandas as pd
import pytest
from helpers import numbers, save_yaml

import survbind


@pytest.mark.parametrize("batch_size", [64, 1])
def test_two_processes_cross_validate_as_one_does(config, batch_size):
    """With a batch of one, a process has no patient at all in every step."""
    settings = {
        "data": {"batch_size": batch_size, "folds": 2},
        # Each process draws its own dropout, so only a network without it can agree.
        "model": {"linear": False, "architecture": {"dropout": 0, "modality_dropout": 0}},
    }
    files = [save_yaml(config), save_yaml(settings, "settings.yaml")]
    command = [sys.executable, "-m", "survbind", "crossval", "--out=two", "--trainer.devices=2"]
    finished = subprocess.run(
        [*command, *(f"--config={file}" for file in files)],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.count("Results: two") == 1
    one, two = survbind.crossval(*files).predictions, pd.read_csv("two/predictions.csv")
    pd.testing.assert_frame_equal(numbers(two), numbers(one), rtol=5e-3, atol=5e-3)
