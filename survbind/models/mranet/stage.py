"""One step of MRANet's training. Everything that earlier stages made stays frozen."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from survbind.data.batches import Batch
from survbind.data.chest.studies import Studies
from survbind.encoders import TextEncoder
from survbind.models.mranet.network import MRANetwork
from survbind.models.mranet.settings import Schedule
from survbind.models.mranet.viewer import Sight


@dataclass
class Workshop:
    """The training and validation studies, and the network that is being built from them."""

    network: MRANetwork
    studies: Studies
    trains: np.ndarray
    text_encoder: TextEncoder | None = None

    @cached_property
    def sight(self) -> Sight:
        """First needed once the boxes are settled, and shared by all later stages."""
        self.network.look_together(self.studies)
        return self.network.look(self.studies)


class Stage(ABC):
    """`begin` sets `parts` and `schedule`, and the `training` and `validation` examples."""

    name: str
    parts: nn.Module
    schedule: Schedule
    training: np.ndarray
    validation = np.empty(0, dtype=int)

    def __init__(self, workshop: Workshop) -> None:
        self.workshop = workshop
        self.network, self.studies = workshop.network, workshop.studies

    @abstractmethod
    def lacks(self) -> str | None:
        """The labels for want of which it is skipped."""

    @abstractmethod
    def begin(self) -> None: ...

    @abstractmethod
    def losses(self, examples: np.ndarray, batch: Batch) -> dict[str, Tensor]:
        """Named losses, to be summed, of a batch of which this process takes `batch.share`."""

    def add_parts(self, **sizes: Any) -> None:
        # Seeded here, since loading an encoder draws random numbers only if the store is cold.
        torch.manual_seed(torch.initial_seed())
        self.parts = self.network.add(self.name, **sizes)

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": [p for p in self.parts.parameters() if p.requires_grad]}]

    def end(self) -> None:  # noqa: B027
        """Fit whatever needs the trained parts."""


class MeanLossStage(Stage):
    """A stage whose loss is a mean over examples, so processes need not see each other's."""

    @abstractmethod
    def mean_losses(self, examples: np.ndarray) -> dict[str, Tensor]: ...

    def losses(self, examples: np.ndarray, batch: Batch) -> dict[str, Tensor]:
        own = examples[batch.share]
        weight = len(own) * batch.share.step / len(examples)
        # A process with no example still needs a graph, or DDP would wait for it.
        losses = self.mean_losses(own if len(own) else examples[:1])
        return {name: weight * loss for name, loss in losses.items()}
