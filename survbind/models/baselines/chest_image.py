"""Survival from the image alone, with the backbone frozen or tuned."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from survbind.data.base import TableDataModule
from survbind.data.batches import Batch
from survbind.data.chest.studies import PixelCache, Studies, read_images
from survbind.data.patients import Patients
from survbind.data.splits import Split
from survbind.encoders import ResNet
from survbind.models.baselines.chest_inputs import ChestInputs
from survbind.models.fitted import Mean
from survbind.models.layout import InputLayout, Layout
from survbind.models.mranet.features import IMAGE_SIZE
from survbind.models.mranet.network import MRANetwork
from survbind.models.mranet.settings import Settings, SurvivalSettings
from survbind.models.mranet.stage import Stage, Workshop
from survbind.models.mranet.staged import StagedModel, studies_seen
from survbind.models.mranet.survival_stages import CoxStage
from survbind.models.prediction import BaselineHazard, Prediction

_IMAGES_AT_ONCE = 16


class ImageOnly(StagedModel):
    """MRANet's survival attention and a linear risk. A study with no image gets the mean risk.

    Args:
        backbone: The pretrained image encoder. The default is ImageNet's ResNet-50.
        tuned: Whether the backbone trains too. Its batch norms stay as they are.
        backbone_learning_rate: Of AdamW, for a tuned backbone.
        width: Of the survival attention.
        heads: Of the survival attention.
        epochs: Validation chooses among them.
        batch_size: Patients in a risk set.
        learning_rate: Of AdamW.
    """

    network: "_Network"

    def __init__(
        self,
        backbone: ResNet | None = None,
        tuned: bool = False,
        backbone_learning_rate: float = 2e-5,
        width: int = 128,
        heads: int = 8,
        epochs: int = 10,
        batch_size: int = 32,
        learning_rate: float = 5e-4,
    ) -> None:
        survival = SurvivalSettings(
            width, heads, epochs=epochs, batch_size=batch_size, learning_rate=learning_rate
        )
        super().__init__(_Network(Settings(backbone or ResNet(), survival=survival)))
        self.tuning_rate = backbone_learning_rate if tuned else None
        self.inputs = ChestInputs(["image"], None)

    def check(self, data: TableDataModule, split: Split) -> None:
        self.inputs.learnable(*studies_seen(data, split))

    def stages_for(self, studies: Studies, trains: np.ndarray) -> list[Stage]:
        counted = studies.has_image & studies.has_outcome
        workshop = Workshop(self.network, studies.where(counted), trains[counted])
        return [_ImageStage(workshop, self.tuning_rate)]

    def predict(self, patients: Patients) -> Prediction:
        assert isinstance(patients, Studies)
        network, log_ratio = self.network, np.zeros((len(patients), 1))
        if (imaged := patients.has_image).any():
            log_ratio[imaged] = (
                network.log_ratios(patients.where(imaged)) - network.typical_risk.mean
            )
        return network.baseline.predict(log_ratio)

    def for_baselines(self, patients: Patients) -> Patients:
        return self.network.pooled(self.inputs(patients, ["image"], self.device))


class _Network(MRANetwork):
    @property
    def layout(self) -> Layout:
        width = self.plan["image"]["channels"]
        return {"image": InputLayout(kind="features", width=width, side=None, hub=False)}

    def _add_image(self, channels: int, tuned: bool) -> list[nn.Module]:
        from timm.layers import freeze_batch_norm_2d

        self.baseline, self.typical_risk = BaselineHazard(), Mean(1)
        self.tuned = freeze_batch_norm_2d(self.settings.backbone.load()) if tuned else None
        return [*self._add_image_risk(channels), *filter(None, [self.tuned])]

    def from_tokens(self, tokens: Tensor) -> Tensor:
        return self.image_risk(self.attention(tokens))

    def from_pixels(self, images: Tensor) -> Tensor:
        assert self.tuned is not None
        pixels = self.settings.backbone.pixels(images.to(self.device), self.tuned)
        return self.from_tokens(self.tuned.forward_features(pixels).flatten(2).mT)

    @torch.no_grad()
    def log_ratios(self, studies: Studies) -> np.ndarray:
        features = self.eval().look(studies).features
        parts = [
            self.from_tokens(features.tokens(rows, self.device))
            if self.tuned is None
            else self.from_pixels(read_images(studies.images[rows], IMAGE_SIZE))
            for rows in features.chunks(size=_IMAGES_AT_ONCE)
        ]
        return torch.cat(parts).cpu().double().numpy()


class _ImageStage(CoxStage):
    name = "image"
    network: _Network

    def __init__(self, workshop: Workshop, tuning_rate: float | None) -> None:
        super().__init__(workshop)
        self.tuning_rate = tuning_rate
        self._pixels = PixelCache(self.studies.images, IMAGE_SIZE)

    def lacks(self) -> None:
        """`ImageOnly.check` has refused a table with too little."""

    def begin(self) -> None:
        channels = self.workshop.sight.features.channels
        self.add_parts(channels=channels, tuned=self.tuning_rate is not None)
        self._set_examples(np.arange(len(self.studies)))

    def parameter_groups(self) -> list[dict[str, Any]]:
        attention, risk, *tuned = self.parts.children()
        head = {"params": [*attention.parameters(), *risk.parameters()]}
        return [head, *({"params": part.parameters(), "lr": self.tuning_rate} for part in tuned)]

    def losses(self, examples: np.ndarray, batch: Batch) -> dict[str, Tensor]:
        own, network = examples[batch.share], self.network
        rows = own if len(own) else examples[:1]
        if network.tuned is None:
            risks = network.from_tokens(self.workshop.sight.features.tokens(rows, network.device))
        else:
            risks = network.from_pixels(self._pixels[rows])
        return self._cox(risks[: len(own), 0], examples, batch)

    def end(self) -> None:
        log_ratio = self.network.log_ratios(self.studies)
        self.network.typical_risk.mean = log_ratio.mean(axis=0)
        self.network.baseline.fit(self._time, self._event, log_ratio - log_ratio.mean())
