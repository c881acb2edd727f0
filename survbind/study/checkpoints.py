"""Checkpoints that survive a kill, and from which training goes on as if there had been none."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.plugins import TorchCheckpointIO

from survbind.io.atomic import atomic_path


class AtomicCheckpoints(TorchCheckpointIO):
    """Lightning's own go through the temporary folder, which may be on another disk."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        with atomic_path(Path(path)) as scratch, scratch.open("wb") as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:
                raise error.__context__ or error from None  # PyTorch hides a full disk


class Snapshots(Callback):
    """Saves the end of an epoch, at most once in `seconds`, with every process's random state.

    Args:
        stamp: Gives entries to add to every checkpoint.
    """

    def __init__(self, path: Path, seconds: float, stamp: Callable[[], dict[str, Any]]) -> None:
        self.path, self.seconds, self.stamp = path, seconds, stamp
        self._saved_at = time.monotonic()
        self._random: list[Any] = []

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        due = time.monotonic() - self._saved_at >= self.seconds
        if trainer.strategy.broadcast(due) and not trainer.should_stop:
            trainer.save_checkpoint(self.path, weights_only=False)
            self._saved_at = time.monotonic()

    def on_save_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        on_gpu = torch.cuda.get_rng_state(module.device) if module.device.type == "cuda" else None
        states = [(torch.get_rng_state(), on_gpu)] * trainer.world_size
        if trainer.world_size > 1:
            dist.all_gather_object(states, states[0])
        checkpoint.update(self.stamp(), survbind_random=states)

    def on_load_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        self._random = checkpoint.get("survbind_random", [])

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        states, self._random = self._random, []
        if len(states) == trainer.world_size:
            on_cpu, on_gpu = states[trainer.global_rank]
            torch.set_rng_state(on_cpu)
            if on_gpu is not None and module.device.type == "cuda":
                torch.cuda.set_rng_state(on_gpu, module.device)
