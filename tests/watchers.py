"""Callbacks that configs name, so that a test can look into, or kill, a real process."""

import os
import signal
from pathlib import Path

import torch
from lightning import Callback


class Killer(Callback):
    """Notes each epoch in `epochs.log`, and gets $KILL_WITH within epoch number $KILL_IN."""

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        if index == 0 and trainer.is_global_zero:
            with Path("epochs.log").open("a") as log:
                print(trainer.current_epoch, file=log)
            if str(len(Path("epochs.log").read_text().split())) == os.environ.get("KILL_IN"):
                os.kill(os.getpid(), getattr(signal, os.environ.get("KILL_WITH", "SIGKILL")))


class FirstGradients(Callback):
    def on_before_optimizer_step(self, trainer, module, optimizer):
        if trainer.global_step == 0:
            gradients = {name: weight.grad for name, weight in module.named_parameters()}
            torch.save(gradients, f"gradients-{trainer.global_rank}-of-{trainer.world_size}.pt")
