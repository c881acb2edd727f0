"""Real processes, over gloo on loopback."""

import json
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import numbers, save_yaml
from processes import finish, free_port, start

import survbind

# Each process draws its own dropout, so only a network without it can agree.
STEADY = {
    "data": {"folds": 2},
    "model": {"linear": False, "architecture": {"dropout": 0, "modality_dropout": 0}},
    "trainer": {"callbacks": [{"class_path": "watchers.FirstGradients"}]},
}


def one_machine(arguments):
    return [start(*arguments, "--trainer.devices=2")]


def two_torchrun_nodes(arguments):
    group = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return [
        start(
            *group,
            *("--local-addr=127.0.0.1", f"--node-rank={rank}", "-m", "survbind", *arguments),
            "--trainer.num_nodes=2",
            module="torch.distributed.run",
        )
        for rank in range(2)
    ]


def two_slurm_tasks(arguments):
    """The variables that srun sets, for one task on each of two nodes."""
    job = {"SLURM_NTASKS": "2", "SLURM_NTASKS_PER_NODE": "1", "SLURM_NNODES": "2"}
    job |= {"SLURM_JOB_NAME": "study", "SLURM_JOB_ID": "1", "SLURM_LOCALID": "0"}
    job |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    return [
        start(*arguments, "--trainer.num_nodes=2", SLURM_PROCID=rank, SLURM_NODEID=rank, **job)
        for rank in "01"
    ]


@pytest.mark.parametrize(
    ("launch", "batch_size"), [(one_machine, 1), (two_torchrun_nodes, 64), (two_slurm_tasks, 13)]
)
def test_two_processes_cross_validate_as_one_does(config, launch, batch_size):
    """The cohort is of odd size. With a batch of one, a process has no patient in any step."""
    files = [save_yaml(config), save_yaml(STEADY, "steady.yaml")]
    arguments = ["crossval", *(f"--config={file}" for file in files)]
    processes = launch([*arguments, f"--data.batch_size={batch_size}"])
    assert "".join(map(finish, processes)).count("Results: runs/crossval\n") == 1
    assert [path.name for path in Path("runs").iterdir()] == ["crossval"]

    one = survbind.crossval(*files, overrides={"data.batch_size": batch_size})
    expected = torch.load("gradients-0-of-1.pt")
    for rank in range(2):
        gradients = torch.load(f"gradients-{rank}-of-2.pt")
        torch.testing.assert_close(gradients, expected, rtol=1e-4, atol=1e-6)
    two = pd.read_csv("runs/crossval/predictions.csv")
    assert two["patient_id"].is_unique and len(two) % 2 == 1
    pd.testing.assert_frame_equal(numbers(two), numbers(one.predictions), rtol=5e-3, atol=5e-3)
    metrics = json.loads(Path("runs/crossval/metrics.json").read_text())
    for name in ("c_index", "brier_365"):
        assert metrics[name]["value"] == pytest.approx(one.metrics[name]["value"], abs=1e-3)
