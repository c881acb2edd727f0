"""Lightning's trainer, with the defaults and plugins that every run gets."""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.accelerators import MPSAccelerator
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import CheckpointIO
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from survbind.errors import InputError
from survbind.precision import fast_dtype
from survbind.study.checkpoints import AtomicCheckpoints


def new_trainer(
    given: dict[str, Any], callbacks: Sequence[Any], settings: dict[str, Any]
) -> Trainer:
    """A trainer with the `given` arguments, more `callbacks`, and `settings` for any null."""
    arguments = dict(given)
    if arguments["accelerator"] == "auto" and MPSAccelerator.is_available():
        arguments["accelerator"] = "cpu"  # Apple's GPU has no float64
    settings = settings | {
        "precision": _best_precision(arguments["accelerator"]),
        "enable_progress_bar": sys.stdout.isatty(),
    }
    arguments |= {name: value for name, value in settings.items() if arguments[name] is None}
    arguments["callbacks"] = [*_as_list(arguments["callbacks"]), *callbacks]
    arguments["plugins"] = _with_our_plugins(_as_list(arguments["plugins"]))
    if any(isinstance(callback, ModelCheckpoint) for callback in arguments["callbacks"]):
        arguments["enable_checkpointing"] = True
    if any(word in str(arguments["strategy"]) for word in ("spawn", "fork", "notebook")):
        raise InputError("For several devices, use --trainer.strategy ddp, from a script or shell.")
    if "true" in str(arguments["precision"]) and arguments["precision"] != "32-true":
        raise InputError("Set --trainer.precision to 32-true, bf16-mixed or 16-mixed.")
    return Trainer(**arguments)


def _as_list(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given] if given else []


def _with_our_plugins(plugins: list[Any]) -> list[Any]:
    ours: dict[type, Any] = {CheckpointIO: AtomicCheckpoints()}
    if SLURMEnvironment.detect() and not TorchElasticEnvironment.detect():
        # Lightning's requeueing would resume every later fold from one fold's checkpoint.
        ours[ClusterEnvironment] = SLURMEnvironment(auto_requeue=False)
    given = [kind for kind in ours if any(isinstance(plugin, kind) for plugin in plugins)]
    return plugins + [plugin for kind, plugin in ours.items() if kind not in given]


def _best_precision(accelerator: object) -> str:
    """Mixed precision on a GPU with tensor cores. On a CPU, layers this small gain nothing."""
    if accelerator not in ("auto", "gpu", "cuda") or not torch.cuda.is_available():
        return "32-true"
    mixed = {torch.bfloat16: "bf16-mixed", torch.float16: "16-mixed"}
    return mixed.get(fast_dtype(torch.device("cuda")), "32-true")
