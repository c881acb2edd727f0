"""MRANet as a LightningModule, trained in stages."""

from pathlib import Path
from typing import Any, Literal

import numpy as np

from survbind.data.base import TableDataModule
from survbind.data.chest.studies import Studies
from survbind.data.patients import Patients
from survbind.data.splits import Split
from survbind.encoders import ResNet, TextEncoder
from survbind.errors import InputError
from survbind.models.mranet import describe
from survbind.models.mranet.box_stages import CompleterStage, DetectorStage
from survbind.models.mranet.detector import DetectorSettings
from survbind.models.mranet.network import MRANetwork
from survbind.models.mranet.regional import regional_risk
from survbind.models.mranet.report_stage import ReportStage
from survbind.models.mranet.settings import BoxSource, ReportSettings, Settings, SurvivalSettings
from survbind.models.mranet.stage import Stage, Workshop
from survbind.models.mranet.staged import StagedModel, studies_seen
from survbind.models.mranet.survival_stages import FusionStage, ImageRiskStage
from survbind.models.prediction import Prediction
from survbind.models.trainable import TrainableModel

StageName = Literal["detector", "completer", "image_risk", "reports", "fusion"]
_ADOPTED = "from an earlier run"
_STAGES = (DetectorStage, CompleterStage, ImageRiskStage, ReportStage, FusionStage)


class MRANet(StagedModel):
    """Regions, a report and survival from a chest radiograph and optional clinical values.

    Args:
        backbone: The frozen image encoder. The default is ImageNet's ResNet-50.
        detector: The region detector.
        reports: The region and sentence encoders, and the decoder.
        survival: Survival attention and fusion.
        text_encoder: A frozen encoder of report sections, for LLM alignment. Null has none.
        boxes: Where regions come from. `table` takes the given boxes and detects only in images
            that have none. With no boxes to learn from, it is always `template`.
        detector_run: An earlier run whose detector and completer are used as they are.
        stages: The stages to run. The default is all for which there are labels.
        chexbert: The file chexbert.pth, to score findings with in place of the rule labeller.
    """

    def __init__(
        self,
        backbone: ResNet | None = None,
        detector: DetectorSettings = DetectorSettings(),
        reports: ReportSettings = ReportSettings(),
        survival: SurvivalSettings = SurvivalSettings(),
        text_encoder: TextEncoder | None = None,
        boxes: BoxSource = "detector",
        detector_run: str | None = None,
        stages: list[StageName] | None = None,
        chexbert: str | None = None,
    ) -> None:
        settings = Settings(backbone or ResNet(), detector, reports, survival, boxes)
        super().__init__(MRANetwork(settings))
        self.text_encoder = text_encoder
        self.detector_run = detector_run
        self.stages = stages
        self.chexbert = chexbert

    def adopt_detector(self, earlier: TrainableModel) -> None:
        if not isinstance(earlier, MRANet) or "completer" not in earlier.network.plan:
            raise InputError(f"The run {self.detector_run} has no trained detector and completer.")
        for name in earlier.network.plan.keys() & {"detector", "completer"}:
            part = self.network.add(name, **earlier.network.plan[name])[0]
            part.load_state_dict(earlier.network.get_submodule(name).state_dict())
            self.outcomes[name] = _ADOPTED

    @property
    def has_earlier_detector(self) -> bool:
        return _ADOPTED in self.outcomes.values()

    def check(self, data: TableDataModule, split: Split) -> None:
        stages = self.stages_for(*studies_seen(data, split))
        lacking = [stage.lacks() for stage in stages]
        if all(lacking):
            raise InputError(
                f"{data.table} has too few {', '.join(dict.fromkeys(map(str, lacking)))} to train "
                "any stage. Check the column names, and --data.boxes."
            )
        # Weights that cannot be had should stop the run now, not after the detector has trained.
        if data.patients.available["image"].any():
            self.network.settings.backbone.key()
        if any(isinstance(stage, ReportStage) and not stage.lacks() for stage in stages):
            for frozen in filter(None, [self.network.language, self.text_encoder]):
                frozen.key()
        if self.chexbert and not Path(self.chexbert).expanduser().is_file():
            raise InputError(f"The CheXbert weights {self.chexbert} do not exist. Check the path.")

    def predict(self, patients: Patients) -> Prediction:
        assert isinstance(patients, Studies)
        return self.network.predict(patients)

    def describe(self, studies: Studies) -> describe.Description:
        network = self.network.eval()
        sight, sections, risks = network.look(studies), None, None
        if "reports" in network.plan:
            sections = describe.write_reports(network, sight)
        if "image" in self.layout and len(sight.imaged):
            curves = self.predict(studies).curves
            chance = 1 - curves.survival(curves.edges[-1:])[sight.imaged, 0]
            risks = regional_risk(describe.activations(network, sight), chance)
        return describe.Description(sight.imaged, sight.boxes, sight.sources, sections, risks)

    def for_baselines(self, patients: Patients) -> Patients:
        assert isinstance(patients, Studies)
        return self.network.pooled(patients)

    def summary(self) -> dict[str, Any]:
        boxes = self.network.settings.boxes if "completer" in self.network.plan else "template"
        weights = {"network_weight": float(self.network.blend.weights[1])} if self.layout else {}
        return {**self.outcomes, "boxes": boxes, **weights}

    def stages_for(self, studies: Studies, trains: np.ndarray) -> list[Stage]:
        workshop = Workshop(self.network, studies, trains, self.text_encoder)
        return [
            stage(workshop) for stage in _STAGES if self.stages is None or stage.name in self.stages
        ]
