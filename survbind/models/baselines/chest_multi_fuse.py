"""Multi-Fuse: MRANet's survival attention and fusion, given the true report."""

from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from survbind.data.base import TableDataModule
from survbind.data.chest.studies import Studies
from survbind.data.patients import Patients
from survbind.data.splits import Split
from survbind.encoders import ResNet, TextEncoder
from survbind.models.baselines.chest_inputs import ChestInputs, ChestModality
from survbind.models.mranet.network import MRANetwork
from survbind.models.mranet.settings import Settings, SurvivalSettings
from survbind.models.mranet.stage import Stage, Workshop
from survbind.models.mranet.staged import StagedModel, studies_seen
from survbind.models.mranet.survival_stages import FusionStage, ImageRiskStage
from survbind.models.prediction import Prediction


class MultiFuse(StagedModel):
    """A radiologist's report takes the place of MRANet's own, in prediction as in training.

    Args:
        backbone: The frozen image encoder. The default is ImageNet's ResNet-50.
        text_encoder: The frozen encoder of report sections. The default is MiniLM.
        modalities: Any of `image`, `report` and `clinical`. The default is all.
        survival: Survival attention and fusion, as in MRANet.
    """

    def __init__(
        self,
        backbone: ResNet | None = None,
        text_encoder: TextEncoder | None = None,
        modalities: list[ChestModality] | None = None,
        survival: SurvivalSettings = SurvivalSettings(),
    ) -> None:
        survival = replace(survival, findings=False)  # it has the report itself
        super().__init__(MRANetwork(Settings(backbone or ResNet(), survival=survival)))
        self.inputs = ChestInputs(modalities, text_encoder)

    def configure_data(self, data: TableDataModule) -> None:
        self.inputs.configure_data(data)

    def check(self, data: TableDataModule, split: Split) -> None:
        self.inputs.learnable(*studies_seen(data, split))

    def stages_for(self, studies: Studies, trains: np.ndarray) -> list[Stage]:
        names = self.inputs.learnable(studies, trains)
        workshop = Workshop(self.network, self.inputs(studies, names, self.device), trains)
        return [*([ImageRiskStage(workshop)] if "image" in names else []), FusionStage(workshop)]

    def predict(self, patients: Patients) -> Prediction:
        return self.network.predict(self.inputs(patients, list(self.layout), self.device))

    def for_baselines(self, patients: Patients) -> Patients:
        return self.network.pooled(self.inputs(patients, list(self.layout), self.device))

    def summary(self) -> dict[str, Any]:
        return {**self.outcomes, "network_weight": float(self.network.blend.weights[1])}

    def description(self) -> dict[str, Any]:
        return super().description() | {"report": self.inputs.schema}

    def restore(self, description: dict[str, Any], state: dict[str, Tensor]) -> None:
        self.inputs.schema = description["report"]
        super().restore(description, state)
