"""MRANet as a LightningModule, trained in stages."""

import copy
import logging
import math
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from survbind.data import ChestXrayDataModule
from survbind.data.base import TableDataModule
from survbind.data.batches import Batch, Batches
from survbind.data.chest.studies import Studies
from survbind.data.patients import Patients
from survbind.data.splits import Split
from survbind.encoders import ResNet, TextEncoder
from survbind.errors import InputError
from survbind.models.mranet import describe
from survbind.models.mranet.box_stages import CompleterStage, DetectorStage
from survbind.models.mranet.detector import DetectorSettings
from survbind.models.mranet.network import BoxSource, MRANetwork, Settings
from survbind.models.mranet.regional import regional_risk
from survbind.models.mranet.report_stage import ReportStage
from survbind.models.mranet.settings import ReportSettings, SurvivalSettings
from survbind.models.mranet.stage import Stage, Workshop
from survbind.models.mranet.survival_stages import FusionStage, ImageRiskStage
from survbind.models.prediction import Prediction
from survbind.models.trainable import Session, TrainableModel

log = logging.getLogger(__name__)

StageName = Literal["detector", "completer", "image_risk", "reports", "fusion"]
_STAGES = (DetectorStage, CompleterStage, ImageRiskStage, ReportStage, FusionStage)
_LARGEST_GRADIENT = 5.0


class MRANet(TrainableModel):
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
        super().__init__()
        self.network = MRANetwork(
            Settings(backbone or ResNet(), detector, reports, survival, boxes)
        )
        self.text_encoder = text_encoder
        self.detector_run = detector_run
        self.stages = stages
        self.chexbert = chexbert
        self.outcomes: dict[str, str] = {}
        self.stage: Stage
        self._best: tuple[float, int, dict[str, Tensor]]

    def adopt_detector(self, earlier: TrainableModel) -> None:
        if not isinstance(earlier, MRANet) or "completer" not in earlier.network.plan:
            raise InputError(f"The run {self.detector_run} has no trained detector and completer.")
        for name in earlier.network.plan.keys() & {"detector", "completer"}:
            part = self.network.add(name, **earlier.network.plan[name])[0]
            part.load_state_dict(earlier.network.get_submodule(name).state_dict())
            self.outcomes[name] = "from an earlier run"

    def check(self, data: TableDataModule, split: Split) -> None:
        stages = self._stages_for(data, split)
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

    def train_on(self, data: TableDataModule, session: Session) -> None:
        if session.resume_from:
            checkpoint = torch.load(session.resume_from, map_location="cpu", weights_only=True)
            self.restore(checkpoint["survbind"], checkpoint["state_dict"])
        for stage in self._stages_for(data, data.current):
            if stage.name in self.network.plan:
                continue
            if labels := stage.lacks():
                self.outcomes[stage.name] = f"skipped, with no {labels}"
                log.warning("The %s stage is %s.", stage.name, self.outcomes[stage.name])
                continue
            self._train_stage(stage, session)
        self.layout = self.network.plan.get("fusion", {}).get("layout", {})

    def predict(self, patients: Patients) -> Prediction:
        assert isinstance(patients, Studies)
        network = self.network.eval()
        readings, pooled = network.summarise(network.look(patients))
        with torch.no_grad():
            output = (
                network.fusion(*network.fusion_inputs(patients, readings)).cpu().double().numpy()
            )
        log_ratio = network.blend(network.linear(pooled)[:, 0], output[:, None])
        return Prediction(network.baseline.curves(log_ratio), float(network.baseline.median_risk))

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
        return self.network.summarise(self.network.eval().look(patients))[1]

    def summary(self) -> dict[str, Any]:
        boxes = self.network.settings.boxes if "completer" in self.network.plan else "template"
        weights = {"network_weight": float(self.network.blend.weights[1])} if self.layout else {}
        return {**self.outcomes, "boxes": boxes, **weights}

    def description(self) -> dict[str, Any]:
        network = self.network
        return {"plan": network.plan, "backbone": network.backbone_key, "stages": self.outcomes}

    def restore(self, description: dict[str, Any], state: dict[str, Tensor]) -> None:
        for name, sizes in description["plan"].items():
            self.network.add(name, **sizes)
        self.network.backbone_key, self.outcomes = description["backbone"], description["stages"]
        self.layout = self.network.plan.get("fusion", {}).get("layout", {})
        self.load_state_dict(state)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["survbind"] = self.description()

    def train_dataloader(self) -> Batches:
        return self._batches(self.stage.training, shuffled=True)

    def val_dataloader(self) -> Batches:
        return self._batches(self.stage.validation, shuffled=False)

    def configure_optimizers(self) -> Any:
        rate = self.stage.schedule.learning_rate
        # In mixed precision, Lightning cannot clip the gradients of a fused optimiser.
        kernel = "fused" if self.trainer.precision == "32-true" else "foreach"
        optimiser = torch.optim.AdamW(
            [p for p in self.parameters() if p.requires_grad], rate, **{kernel: True}
        )
        steps = int(self.trainer.estimated_stepping_batches)

        def warm_up_then_cosine(step: int) -> float:
            return min(1, (step + 1) / (0.1 * steps)) * (1 + math.cos(math.pi * step / steps)) / 2

        schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, warm_up_then_cosine)
        return [optimiser], [{"scheduler": schedule, "interval": "step"}]

    def on_train_epoch_start(self) -> None:
        self.network.eval()
        self.stage.parts.train()

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        return self._step("train", self.stage.training, batch)

    def validation_step(self, batch: Batch, batch_index: int) -> None:
        self._step("validation", self.stage.validation, batch)

    def on_validation_end(self) -> None:
        loss = float(self.trainer.callback_metrics[f"{self.stage.name}/validation_loss"])
        if loss < self._best[0] and not self.trainer.sanity_checking:
            self._best = loss, self.current_epoch + 1, copy.deepcopy(self.stage.parts.state_dict())

    def _step(self, phase: str, examples: np.ndarray, batch: Batch) -> Tensor:
        losses = self.stage.losses(examples[batch.positions.cpu().numpy()], batch)
        losses["loss"] = torch.stack(list(losses.values())).sum()
        self.log_dict(
            {f"{self.stage.name}/{phase}_{name}": loss for name, loss in losses.items()},
            logger=bool(self.loggers),
            on_step=False,
            on_epoch=True,
            sync_dist=True,
            batch_size=len(batch),
        )
        return losses["loss"]

    def _batches(self, examples: np.ndarray, shuffled: bool) -> Batches:
        rows = Patients(examples, np.zeros(len(examples)), np.zeros(len(examples), dtype=bool))
        size = self.stage.schedule.batch_size or max(1, len(examples))
        trainer = self.trainer
        if shuffled:
            return Batches.for_trainer(rows, size, trainer)
        return Batches(rows, size, rank=trainer.global_rank, world_size=trainer.world_size)

    def _stages_for(self, data: TableDataModule, split: Split) -> list[Stage]:
        if not isinstance(data, ChestXrayDataModule):
            raise InputError("MRANet needs survbind.data.ChestXrayDataModule as its data.")
        studies = data.in_order_of_ids(data.seen_in(split))
        assert isinstance(studies, Studies)
        workshop = Workshop(
            self.network, studies, np.isin(studies.rows, split.train), self.text_encoder
        )
        return [
            stage(workshop) for stage in _STAGES if self.stages is None or stage.name in self.stages
        ]

    def _train_stage(self, stage: Stage, session: Session) -> None:
        self.stage, self._best = stage, (math.inf, 0, {})
        self.requires_grad_(False).eval().to(session.device)
        stage.begin()
        trainer = session.trainer(
            stage.schedule.epochs,
            gradient_clip_val=_LARGEST_GRADIENT,
            limit_val_batches=None if len(stage.validation) else 0,
        )
        log.info("Training the %s stage.", stage.name)
        trainer.fit(self.train())
        _, epoch, state = self._best
        if state:
            stage.parts.load_state_dict(state)
        self.eval().to(session.device)
        stage.end()
        self.outcomes[stage.name] = f"epoch {epoch or trainer.current_epoch}"
        trainer.save_checkpoint(session.checkpoint, weights_only=False)
