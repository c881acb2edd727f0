"""A LightningModule of chest radiographs that trains in stages, each with its own trainer."""

import copy
import logging
import math
from abc import abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from survbind.data import ChestXrayDataModule
from survbind.data.base import TableDataModule
from survbind.data.batches import Batch, Batches
from survbind.data.chest.studies import Studies
from survbind.data.patients import Patients
from survbind.data.splits import Split
from survbind.errors import InputError
from survbind.models.mranet.network import MRANetwork
from survbind.models.mranet.stage import Stage
from survbind.models.trainable import Session, TrainableModel, snapshot_of

log = logging.getLogger(__name__)

_LARGEST_GRADIENT = 5.0


def studies_seen(data: TableDataModule, split: Split) -> tuple[Studies, np.ndarray]:
    """The training and validation studies, and which of them train."""
    if not isinstance(data, ChestXrayDataModule):
        raise InputError("This model needs survbind.data.ChestXrayDataModule as its data.")
    studies = data.in_training_order(data.seen_in(split))
    assert isinstance(studies, Studies)
    return studies, np.isin(studies.rows, split.train)


class StagedModel(TrainableModel):
    """Validation chooses each stage's epoch. A checkpoint from any point can be gone on from."""

    def __init__(self, network: MRANetwork) -> None:
        super().__init__()
        self.network = network
        self.outcomes: dict[str, str] = {}
        self.stage: Stage
        self._best: tuple[float, int, dict[str, Tensor]]

    @abstractmethod
    def stages_for(self, studies: Studies, trains: np.ndarray) -> list[Stage]: ...

    def train_on(self, data: TableDataModule, session: Session) -> None:
        finished = session.checkpoint if session.finished() else session.resume_from
        if source := session.interrupted() or finished:
            checkpoint = torch.load(source, map_location="cpu", weights_only=True)
            self.restore(checkpoint["survbind"], checkpoint["state_dict"])
        for stage in self.to(session.device).stages_for(*studies_seen(data, data.current)):
            begun = stage.name in self.network.plan
            if begun and stage.name in self.outcomes:
                continue
            if labels := stage.lacks():
                self.outcomes[stage.name] = f"skipped, with no {labels}"
                log.warning("The %s stage is %s.", stage.name, self.outcomes[stage.name])
                continue
            self._train_stage(stage, session, source if begun else None)
        self.layout = self.network.layout

    def summary(self) -> dict[str, Any]:
        return dict(self.outcomes)

    def description(self) -> dict[str, Any]:
        network = self.network
        return {"plan": network.plan, "backbone": network.backbone_key, "stages": self.outcomes}

    def restore(self, description: dict[str, Any], state: dict[str, Tensor]) -> None:
        for name, sizes in description["plan"].items():
            self.network.add(name, **sizes)
        self.network.backbone_key, self.outcomes = description["backbone"], description["stages"]
        self.layout = self.network.layout
        self.load_state_dict(state)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["survbind"] = self.description() | {"best": self._best}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._best = checkpoint["survbind"]["best"]

    def train_dataloader(self) -> Batches:
        return self._batches(self.stage.training, shuffled=True)

    def val_dataloader(self) -> Batches:
        return self._batches(self.stage.validation, shuffled=False)

    def configure_optimizers(self) -> Any:
        # In mixed precision, Lightning cannot clip the gradients of a fused optimiser.
        fused = self.trainer.precision == "32-true"
        optimiser = torch.optim.AdamW(
            self.stage.parameter_groups(),
            self.stage.schedule.learning_rate,
            fused=fused,
            foreach=not fused,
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

    def _train_stage(self, stage: Stage, session: Session, snapshot: Path | None) -> None:
        self.stage, self._best = stage, (math.inf, 0, {})
        self.requires_grad_(False).eval().to(session.device)
        stage.begin()
        trainer = session.trainer(
            stage.schedule.epochs,
            gradient_clip_val=_LARGEST_GRADIENT,
            limit_val_batches=None if len(stage.validation) else 0,
        )
        log.info("Training the %s stage.", stage.name)
        trainer.fit(self.train(), ckpt_path=snapshot, weights_only=True)
        (_, epoch, state), self._best = self._best, (math.inf, 0, {})
        if state:
            stage.parts.load_state_dict(state)
        self.eval().to(session.device)
        stage.end()
        self.outcomes[stage.name] = f"epoch {epoch or trainer.current_epoch}"
        trainer.save_checkpoint(session.checkpoint, weights_only=False)
        snapshot_of(session.checkpoint).unlink(missing_ok=True)
        del self.stage  # with its images' features, which every fold would otherwise keep
