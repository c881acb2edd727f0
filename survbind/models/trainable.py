"""What a study needs of a model: to train it, to save it, and to predict with it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
from lightning import LightningModule, Trainer
from torch import Tensor

from survbind.data.base import TableDataModule
from survbind.data.patients import Patients
from survbind.data.splits import Split
from survbind.models.layout import Layout
from survbind.models.prediction import Prediction

IDENTITY_KEY = "survbind_identity"


class TrainerFactory(Protocol):
    def __call__(self, epochs: int, **settings: Any) -> Trainer:
        """A trainer with the user's settings, and these for any that the user left null."""


def snapshot_of(checkpoint: Path) -> Path:
    """Where the latest epoch is kept while training is under way."""
    return checkpoint.with_suffix(".running.ckpt")


@dataclass(frozen=True)
class Session:
    """How to train: with which trainers, on which device, and into which checkpoint.

    Args:
        resume_from: A checkpoint that the user gave, to go on from.
        identity: Marks the checkpoints that this same run wrote before it was interrupted.
    """

    trainer: TrainerFactory
    device: torch.device
    checkpoint: Path
    resume_from: Path | None = None
    identity: str = ""

    def finished(self) -> dict[str, Any] | None:
        """The contents of `checkpoint`, if this run has already written it."""
        return self._own(self.checkpoint)

    def interrupted(self) -> Path | None:
        """The checkpoint of the last epoch that this run saved."""
        return snapshot_of(self.checkpoint) if self._own(snapshot_of(self.checkpoint)) else None

    def _own(self, path: Path) -> dict[str, Any] | None:
        content = torch.load(path, "cpu", weights_only=True) if path.is_file() else {}
        return content if content.get(IDENTITY_KEY) == self.identity else None


class TrainableModel(LightningModule, ABC):
    """`layout` names the inputs of its survival model. It is empty if there is none."""

    private_parts: tuple[str, ...] = ()

    def __init__(self) -> None:
        super().__init__()
        self.layout: Layout = {}

    def configure_data(self, data: TableDataModule) -> None:
        """Ask, before it loads, for anything that it would otherwise leave out."""

    @abstractmethod
    def check(self, data: TableDataModule, split: Split) -> None:
        """Refuse data that it cannot be trained on, before anything is trained."""

    @abstractmethod
    def train_on(self, data: TableDataModule, session: Session) -> None:
        """Train on the data's current split."""

    @abstractmethod
    def predict(self, patients: Patients) -> Prediction: ...

    @abstractmethod
    def description(self) -> dict[str, Any]:
        """Beside the settings and the state dict, all that `restore` needs. It is plain JSON."""

    @abstractmethod
    def restore(self, description: dict[str, Any], state: dict[str, Tensor]) -> None: ...

    @abstractmethod
    def summary(self) -> dict[str, Any]:
        """Facts about the fit, for the run's record."""

    def for_baselines(self, patients: Patients) -> Patients:
        """The patients with the inputs that `layout` names."""
        return patients

    def shareable_state(self) -> dict[str, Tensor]:
        """The state dict without the parts that hold patients' vectors."""
        return {k: v for k, v in self.state_dict().items() if not k.startswith(self.private_parts)}
