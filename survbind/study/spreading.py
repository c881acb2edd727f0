"""One process for each device, for work that processes can share through files alone."""

import json
import logging
import os
import re
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pkgutil import resolve_name
from typing import Any

import torch
from lightning.fabric.plugins.environments import LightningEnvironment

from survbind.errors import InputError
from survbind.study.config import Config
from survbind.study.console import quieten_lightning


def own_devices(config: Config) -> list[torch.device]:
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


@contextmanager
def workers(
    work: Callable[[Any, torch.device], None], order: Any, devices: Sequence[torch.device]
) -> Iterator[None]:
    """Run `work(order, device)` in a process for each device, until the block ends.

    The caller goes through all of the work itself, so a worker that fails costs only time.
    """
    threads = torch.get_num_threads()
    share = max(1, threads // (1 + len(devices)))
    environment = {"OMP_NUM_THREADS": str(share), "PYTHONPATH": os.pathsep.join(sys.path)}
    with ExitStack() as stack:
        torch.set_num_threads(share)
        stack.callback(torch.set_num_threads, threads)
        pipes = []
        for device in devices:
            command = [sys.executable, "-m", __name__, f"{work.__module__}:{work.__name__}"]
            worker = subprocess.Popen(
                [*command, str(device)], stdin=subprocess.PIPE, env=os.environ | environment
            )
            pipes.append(stack.enter_context(worker).stdin)
            stack.callback(worker.kill)
        for pipe in filter(None, pipes):
            pipe.write(json.dumps(order).encode() + b"\n")
            pipe.flush()
        yield


def _serve(work: str, device: str) -> None:
    logging.getLogger("survbind").setLevel(logging.ERROR)
    quieten_lightning()
    order = json.loads(sys.stdin.readline())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(InputError):  # the first process meets the same problem, and reports it
        resolve_name(work)(order, torch.device(device))


def _exit_with_parent() -> None:
    """The pipe closes when the first process ends, even if that is killed."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
