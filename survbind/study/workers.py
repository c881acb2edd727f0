"""One extracting process for each device. They share the files through the feature store alone."""

import json
import logging
import os
import re
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import torch
from lightning.fabric.plugins.environments import LightningEnvironment

from survbind.data import CohortDataModule
from survbind.data.cohort import Cohort
from survbind.data.loading import Sources
from survbind.data.modalities import Context, RawFiles
from survbind.errors import InputError
from survbind.io.tables import Table
from survbind.study.config import Config
from survbind.study.layers import Tree


def tables_in_use(data: CohortDataModule) -> dict[str, Table]:
    """Each modality's checked table, with every patient, whatever their outcome or fold."""
    used = {name: data.modalities[name] for name in data.use if data.modalities[name].encodes}
    return Sources(Cohort.read(data.table, data.id), used, {}, []).tables


@contextmanager
def extraction_workers(config: Config) -> Iterator[torch.device]:
    """Yield this process's device, while a worker on each of its others extracts raw files.

    The caller goes through all of the files itself, so a worker that fails costs only time.
    """
    device, *others = _own_devices(config)
    data = config.data()
    used = (
        [data.modalities[name] for name in data.use] if isinstance(data, CohortDataModule) else []
    )
    if not any(isinstance(modality, RawFiles) for modality in used):
        others = []
    threads = torch.get_num_threads()
    share = max(1, threads // (1 + len(others)))
    with ExitStack() as stack:
        torch.set_num_threads(share)
        stack.callback(torch.set_num_threads, threads)
        for other in others:
            order = {"data": config.tree()["data"], "device": str(other)}
            worker = subprocess.Popen(
                [sys.executable, "-m", __name__],
                stdin=subprocess.PIPE,
                text=True,
                env=os.environ
                | {"OMP_NUM_THREADS": str(share), "PYTHONPATH": os.pathsep.join(sys.path)},
            )
            stack.enter_context(worker)
            stack.callback(worker.kill)
            print(json.dumps(order), file=worker.stdin, flush=True)
        yield device


def _own_devices(config: Config) -> list[torch.device]:
    """The configured devices, less those of the other tasks that torchrun or srun started here."""
    # Lightning's own cluster detection would insist on one task for each device.
    strategy = config.trainer(logger=False, plugins=[LightningEnvironment()]).strategy
    devices = getattr(strategy, "parallel_devices", None) or [strategy.root_device]
    if "LOCAL_RANK" in os.environ:
        rank = int(os.environ["LOCAL_RANK"])
        tasks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    else:
        rank = int(os.environ.get("SLURM_LOCALID", 0))
        tasks = int(re.split(r"\D", os.environ.get("SLURM_STEP_TASKS_PER_NODE", "1"))[0])
    if own := devices[rank::tasks]:
        return own
    if devices[0].type == "cuda":
        return [torch.device("cuda", rank % torch.cuda.device_count())]
    return devices[:1]


def _work(order: Tree) -> None:
    logging.getLogger("survbind").setLevel(logging.ERROR)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    data = Config.parse("extract", layers=[{"data": order["data"]}]).data()
    assert isinstance(data, CohortDataModule)
    device = torch.device(order["device"])
    with suppress(InputError):  # the first process meets the same problem, and reports it
        for name, table in tables_in_use(data).items():
            if isinstance(modality := data.modalities[name], RawFiles):
                modality.store_files(table, Context(name, data.store, device))


def _exit_with_parent() -> None:
    """The pipe closes when the first process ends, even if that is killed."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    _work(json.loads(sys.stdin.readline()))
