"""Training the detector and the completer."""

from dataclasses import asdict
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from survbind.data.chest.studies import PixelCache
from survbind.models.mranet.settings import Schedule
from survbind.models.mranet.stage import MeanLossStage
from survbind.privacy import FEWEST_PATIENTS

_COMPLETER = Schedule(epochs=2, batch_size=32, learning_rate=1e-3)
_COMPLETER_EXAMPLES = 6400  # an epoch, however few images there are: each is masked anew


class _BoxStage(MeanLossStage):
    def lacks(self) -> str | None:
        return None if len(self._boxed) else "boxes"

    @cached_property
    def _usable(self) -> np.ndarray:
        """The training boxes, less those of a region that too few patients have a box for."""
        boxes = np.where(self.workshop.trains[:, None, None], self.studies.boxes, np.nan)
        for region in boxes.swapaxes(0, 1):
            if len(set(self.studies.patient[np.isfinite(region[:, 0])])) < FEWEST_PATIENTS:
                region[:] = np.nan
        return boxes

    @property
    def _boxed(self) -> np.ndarray:
        return np.flatnonzero(np.isfinite(self._usable).any(axis=(1, 2)))

    def _boxes(self, examples: np.ndarray) -> Tensor:
        return torch.from_numpy(self._usable[examples]).to(self.network.device)


class DetectorStage(_BoxStage):
    name = "detector"

    def begin(self) -> None:
        settings = self.network.settings.detector
        self.training = self._boxed
        annotated = np.isfinite(self._usable).any(axis=(0, 2))
        self.add_parts(annotated=annotated.tolist(), settings=asdict(settings))
        self.network.detector.load_pretrained()
        self.schedule = Schedule(settings.epochs, settings.batch_size, settings.learning_rate)
        self._pixels = PixelCache(self.studies.images, settings.size)

    def mean_losses(self, examples: np.ndarray) -> dict[str, Tensor]:
        pixels = self._pixels[examples].to(self.network.device)
        return self.network.detector.losses(pixels, self._boxes(examples))


class CompleterStage(_BoxStage):
    name = "completer"

    def begin(self) -> None:
        self.add_parts()
        self.network.completer.start(self._boxes(self._boxed))
        self.training = np.resize(self._boxed, max(len(self._boxed), _COMPLETER_EXAMPLES))
        self.schedule = _COMPLETER

    def mean_losses(self, examples: np.ndarray) -> dict[str, Tensor]:
        return {"boxes": self.network.completer.loss(self._boxes(examples))}
