"""What every trained survival model shares: the inner split, stopping, and saved state."""

import copy
import math
from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from survbind.data.base import TableDataModule
from survbind.data.batches import Batch
from survbind.data.datamodule import CohortDataModule
from survbind.data.patients import Patients
from survbind.data.splits import Split, assign_folds
from survbind.data.streaming import MemoryBudget
from survbind.errors import InputError
from survbind.metrics.discrimination import Concordance
from survbind.metrics.undefined import Undefined
from survbind.models.layout import layout_of
from survbind.models.prediction import Prediction
from survbind.models.trainable import Session, TrainableModel
from survbind.privacy import FEWEST_PATIENTS
from survbind.survival.kaplan_meier import Sample

INNER_FOLDS = 5
_EPOCHS = 30


class SurvivalModule(TrainableModel):
    """An ensemble of members, each of which holds out a fifth of the training patients.

    The held-out patients choose the epoch, so training never needs anyone outside its fold.

    Args:
        members: Models trained side by side. With five or more, every patient is held out by one.
        patience: Stop after this many epochs with no better held-out loss. Null never does.
        learning_rate: Of AdamW.
        weight_decay: Of AdamW.
    """

    def __init__(
        self, members: int, patience: int | None, learning_rate: float, weight_decay: float
    ) -> None:
        super().__init__()
        if members < 1:
            raise ValueError("members must be at least 1")
        self.members = members
        self.patience = patience
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.inner_seed = 0
        self.best: dict[str, Any] = {"loss": math.inf, "epoch": 0, "state": None}
        self._losses: list[dict[str, Tensor]] = []
        self._outputs: list[Tensor] = []

    @abstractmethod
    def create_fitted_parts(self) -> None:
        """Create, for `layout`, the parts that are not trained by gradient."""

    @abstractmethod
    def create_network(self) -> None:
        """Create the trained parts, whose sizes may depend on the fitted ones."""

    @abstractmethod
    def prepare(self, training: Patients, held_out: np.ndarray) -> None:
        """Fit the fitted parts, then create the network and all that its training needs."""

    @abstractmethod
    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Named losses of a training batch. `loss` is the one to minimise."""

    @abstractmethod
    def outputs(self, batch: Batch) -> Tensor:
        """What `assess` needs of each patient of a batch."""

    @abstractmethod
    def assess(self, outputs: np.ndarray) -> dict[str, float]:
        """Calibrate on, and score, the held-out training patients. `loss` chooses the epoch."""

    @abstractmethod
    def predict(self, patients: Patients, members: np.ndarray | None = None) -> Prediction:
        """Predict with all members, or with those marked in `members[patient, member]`."""

    def staged(self, training: Patients, memory: MemoryBudget) -> Patients:
        """The training patients as batches are drawn from them, with any fixed work done ahead."""
        return training

    def check(self, data: TableDataModule, split: Split) -> None:
        require_cohort(self, data, split)

    def train_on(self, data: TableDataModule, session: Session) -> None:
        if checkpoint := session.finished():
            self.on_load_checkpoint(checkpoint)
            return
        trainer, start = session.trainer(_EPOCHS), session.interrupted() or session.resume_from
        # NumPy's idle BLAS threads spin, and would take the cores from PyTorch's.
        with threadpool_limits(1, "blas"):
            trainer.fit(self, datamodule=data, ckpt_path=start, weights_only=True)
        trainer.save_checkpoint(session.checkpoint, weights_only=False)

    def summary(self) -> dict[str, float]:
        return {"epoch": self.best["epoch"] + 1}

    def held_out(self, training: Patients) -> np.ndarray:
        """Whether each member (column) is kept from each training patient's (row) outcome."""
        folds = assign_folds(training.event, INNER_FOLDS, self.inner_seed)
        return folds[:, None] == np.arange(self.members) % INNER_FOLDS

    def description(self) -> dict[str, Any]:
        return {"layout": self.layout, "inner_seed": self.inner_seed}

    def restore(self, description: dict[str, Any], state: dict[str, Tensor]) -> None:
        self.layout, self.inner_seed = description["layout"], description["inner_seed"]
        self.create_fitted_parts()
        self.load_state_dict(state, strict=False)
        self.create_network()
        private = {k: v for k, v in self.state_dict().items() if k.startswith(self.private_parts)}
        self.load_state_dict(private | state)

    def setup(self, stage: str) -> None:
        if stage != "fit":
            return
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        training = data.training
        require_trainable(training)
        self.layout, self.inner_seed = layout_of(training), torch.initial_seed()
        self.create_fitted_parts()
        self.prepare(training, self.held_out(training))
        data.staged = None  # the last fold's, which must not be in memory beside this one's
        staged = self.staged(training, MemoryBudget(data.memory_gb * 1e9 / 4))
        data.staged = staged.resident_on(self.trainer.strategy.root_device)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(
            self.parameters(),
            self.learning_rate,
            weight_decay=self.weight_decay,
            # Lightning cannot clip gradients that a fused optimiser unscales itself.
            fused=not self.trainer.gradient_clip_val,
        )

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        losses = self.losses(batch)
        self._losses.append({name: loss.detach() for name, loss in losses.items()})
        return losses["loss"]

    def validation_step(self, batch: Batch, batch_index: int) -> None:
        self._outputs.append(self.outputs(batch))

    def on_validation_epoch_end(self) -> None:
        outputs, self._outputs = torch.cat(self._outputs).cpu().double().numpy(), []
        if self.trainer.sanity_checking:
            return
        if not np.isfinite(outputs).all():
            raise InputError("Training diverged. Lower --model.learning_rate.")
        scores = self.assess(outputs)
        self._log_epoch(scores)
        if scores["loss"] < self.best["loss"]:
            state = copy.deepcopy(self.state_dict())
            self.best = {"loss": float(scores["loss"]), "epoch": self.current_epoch, "state": state}
        elif self.patience is not None and self.current_epoch - self.best["epoch"] >= self.patience:
            self.trainer.should_stop = True

    def on_train_end(self) -> None:
        if self.best["state"] is None:
            raise InputError("Training ended before any validation. Raise --trainer.max_epochs.")
        self.load_state_dict(self.best["state"])

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["survbind"] = self.description() | {"best": self.best}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if not self.layout:
            self.restore(checkpoint["survbind"], checkpoint["state_dict"])
        self.best = checkpoint["survbind"]["best"]

    def _log_epoch(self, scores: dict[str, float]) -> None:
        steps, self._losses = self._losses, []
        values = {f"validation/{name}": float(score) for name, score in scores.items()}
        for name in steps[0] if steps else ():
            values[f"train/{name}"] = torch.stack([step[name] for step in steps]).mean().item()
        # Every process holds the same values, so their maximum is that value.
        self.log_dict(values, logger=bool(self.loggers), sync_dist=True, reduce_fx="max")


def member_mean(values: np.ndarray, members: np.ndarray | None) -> np.ndarray:
    """The mean of `values[patient, member, ...]` over each patient's members, or over all."""
    if members is None:
        return values.mean(axis=1)
    return np.einsum("pm...,pm->p...", values, members / members.sum(axis=1, keepdims=True))


def ranking(patients: Patients, risk: np.ndarray) -> dict[str, float]:
    """The `c_index`, if it is defined."""
    try:
        return {
            "c_index": Concordance(Sample(patients.time, patients.event), risk).harrell().item()
        }
    except Undefined:
        return {}


def require_cohort(model: TrainableModel, data: TableDataModule, split: Split) -> None:
    if not isinstance(data, CohortDataModule):
        raise InputError(f"{type(model).__name__} needs survbind.data.CohortDataModule as data.")
    require_trainable(data.patients.take(split.train))


def require_trainable(training: Patients) -> None:
    events = int((training.event & (training.time > 0)).sum())
    if events < 2 or len(training) < 2 * INNER_FOLDS or not layout_of(training):
        raise InputError(
            f"A training set has {len(training)} patients and {events} events after time zero. It "
            f"needs {2 * INNER_FOLDS} patients, 2 events, and a modality that {FEWEST_PATIENTS} "
            "patients have. Check the event column (1 means that it happened) and the folds."
        )
