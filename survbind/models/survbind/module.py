"""SurvBind as a LightningModule."""

import re
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from survbind.data.bags import PackedBags
from survbind.data.batches import Batch, Batches
from survbind.data.patients import Patients
from survbind.data.streaming import MemoryBudget
from survbind.models.base import INNER_FOLDS, SurvivalModule, ranking
from survbind.models.distributed import whole_batch
from survbind.models.fitted import module_list
from survbind.models.layout import is_table
from survbind.models.linear import ALL_TERMS, LinearRisk
from survbind.models.prediction import Prediction
from survbind.models.records import RecordEncoder, training_vectors
from survbind.models.survbind.alignment import Alignment
from survbind.models.survbind.effects import Coalitions
from survbind.models.survbind.network import Architecture, NetworkOutput, SurvBindNetwork
from survbind.models.survbind.objective import Objective
from survbind.models.survbind.readout import Readout
from survbind.models.time_effects import TimeEffects

_TYPICAL_PATIENTS = 256


class SurvBind(SurvivalModule):
    """Survival from any modalities that a patient has, and from censored outcomes.

    Args:
        architecture: The sizes and parts of the network.
        objective: The losses and their weights.
        linear: Whether the network only corrects a ridge Cox model of all modalities, whose
            effects may change over time.
        recalibrate: Whether held-out training patients set the final hazards.
        members: Networks trained side by side, each holding out a fifth of the training patients.
        patience: Stop after this many epochs with no better held-out loss. Null never does.
        learning_rate: Of AdamW.
        weight_decay: Of AdamW.
    """

    private_parts = ("alignment.",)

    def __init__(
        self,
        architecture: Architecture = Architecture(),
        objective: Objective = Objective(),
        linear: bool = True,
        recalibrate: bool = True,
        members: int = 5,
        patience: int | None = 8,
        learning_rate: float = 5e-3,
        weight_decay: float = 0.1,
    ) -> None:
        super().__init__(members, patience, learning_rate, weight_decay)
        self.architecture = architecture
        self.objective = objective
        self.use_linear = linear
        self.readout = Readout(objective, recalibrate)

    def create_fitted_parts(self) -> None:
        self.linear = LinearRisk(self.layout, ALL_TERMS if self.use_linear else {})
        self.time_effects = TimeEffects()
        self.tables = {name: RecordEncoder() for name, e in self.layout.items() if is_table(e)}
        self.table_encoders = module_list(self.tables.values())

    def create_network(self) -> None:
        layout = {name: entry.copy() for name, entry in self.layout.items()}
        for name, encoder in self.tables.items():
            layout[name]["width"] = encoder.width
        intervals = len(self.readout.edges) - 1
        self.network = SurvBindNetwork(self.members, layout, intervals, self.architecture)
        self.alignment = Alignment(layout, self.members, self.architecture.width, self.objective)

    def prepare(self, training: Patients, held_out: np.ndarray) -> None:
        for name, table in self.tables.items():
            table.fit(training.records[name])
        self.linear.fit(training, held_out)
        self.time_effects.fit(self.linear, training, self.readout.cut_time(training), held_out)
        linear = self.time_effects(self.linear, training)
        self._targets = self.readout.start(training, linear, held_out)

        self.create_network()
        for name, encoder in zip(self.layout, self.network.encoders, strict=True):
            encoder.fit(*training_vectors(training.inputs[name].values, self.tables.get(name)))
        self.alignment.balance_sides(np.stack([training.inputs[n].present for n in self.layout], 1))

        self._training, self._held_out, self._linear = training, held_out, linear

    @torch.no_grad()
    def staged(self, training: Patients, memory: MemoryBudget) -> Patients:
        """Bags are narrowed, and cast to the precision of training, once and not every epoch."""
        half = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}
        dtype, inputs = half.get(self.trainer.precision, torch.float32), dict(training.inputs)
        for name, encoder in zip(self.layout, self.network.encoders, strict=True):
            if (bags := training.bags.get(name)) is None:
                continue
            width = encoder.projection.width if encoder.projection else bags.width
            narrows = width < bags.width
            if (narrows or dtype != torch.float32) and memory.claim(
                bags.lengths.sum() * width * dtype.itemsize
            ):
                encoder.to("cpu" if bags.on_cpu else self.trainer.strategy.root_device)
                values = bags.mapped(encoder.fixed if narrows else nn.Identity(), dtype)
                inputs[name] = replace(inputs[name], values=values)
        return replace(training, inputs=inputs)

    def bags_of(self, batch: Batch, name: str) -> PackedBags:
        """A modality as the network takes it: a table's row is a bag of one vector."""
        values = batch.inputs[name]
        bags = values if isinstance(values, PackedBags) else self.tables[name].pack(values)
        return bags.to(self.device)

    def forward(self, batch: Batch) -> NetworkOutput:
        return self.network([self.bags_of(batch, name) for name in self.layout])

    @torch.no_grad()
    def on_train_start(self) -> None:
        """Fill the queues, so that the first step has as many negatives as any other."""
        self._targets = self._targets.to(self.device)
        self._total_steps = self.trainer.estimated_stepping_batches
        for batch in self.trainer.datamodule.train_dataloader():  # type: ignore[attr-defined]
            if self.alignment.full or self.global_step:
                break
            with self.trainer.precision_plugin.forward_context():
                output = self(batch)
            self._alignment_loss(output, batch)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        output = self(batch)
        with torch.autocast(self.device.type, enabled=False):
            targets = self._targets.take(self._positions(batch))
            hazards = whole_batch(output.hazards, batch) + targets.offset
            share = targets.trains / (len(batch) * self.members * (1 - 1 / INNER_FOLDS))
            terms = self.objective.patient_losses(hazards, targets)
            terms = {name: (loss * share).sum() for name, loss in terms.items()}
            if self.alignment.links:
                terms["alignment"] = self._alignment_loss(output, batch)
            progress = self.global_step / self._total_steps
            return terms | {"loss": self.objective.total(terms, progress)}

    def outputs(self, batch: Batch) -> Tensor:
        return whole_batch(self(batch).hazards, batch)

    def assess(self, outputs: np.ndarray) -> dict[str, float]:
        training, linear, held_out = self._training, self._linear, self._held_out
        if self.readout.recalibrate:
            loss = self.readout.calibrate(training, linear, outputs, held_out)
        else:
            targets = self._targets.to(torch.device("cpu"))
            terms = self.objective.patient_losses(
                torch.from_numpy(outputs) + targets.offset, targets
            )
            loss = (terms["uncensored"] + terms["censored"])[~targets.trains].mean().item()
        self.readout.baseline.remember_median(self.readout.curves(linear, outputs))

        unseen = held_out.any(axis=1)
        curves = self.readout.curves(linear[unseen], outputs[unseen], held_out[unseen])
        risk = self.readout.baseline.risk(curves)
        return {"loss": loss} | ranking(training.take(np.flatnonzero(unseen)), risk)

    def on_train_end(self) -> None:
        super().on_train_end()
        step = -(-len(self._training) // _TYPICAL_PATIENTS)
        sample = self._training.take(np.arange(0, len(self._training), step))
        self.readout.remember_typical(*self._read(sample)[1:])

    def predict(self, patients: Patients, members: np.ndarray | None = None) -> Prediction:
        hazards, effects, present = self._read(patients)
        curves = self.readout.curves(self.time_effects(self.linear, patients), hazards, members)
        linear = self.averaged_linear().by_modality(patients)
        shares = self.readout.shares(linear, effects, present, members).T
        named, baseline = dict(zip(self.layout, shares, strict=True)), self.readout.baseline
        return Prediction(curves, baseline.risk(curves), float(baseline.median_risk), named)

    def averaged_linear(self) -> LinearRisk:
        """The linear path with each effect at its mean over time, which is what gets explained."""
        return self.time_effects.averaged(self.linear, self.readout.interval_shares)

    def shareable_state(self) -> dict[str, Tensor]:
        """Members' linear fits differ by a few patients, and new patients need none of them."""
        state = super().shareable_state()
        for name, weights in state.items():
            if re.fullmatch(r"(linear\.terms\.\d+|time_effects)\.weights", name):
                state[name] = weights[:, :1]
        return state

    def summary(self) -> dict[str, float]:
        linear, network = self.readout.blend.weights.tolist()
        return super().summary() | {
            "linear_weight": linear * self.use_linear,
            "network_weight": network,
        }

    @torch.no_grad()
    def _read(self, patients: Patients) -> list[np.ndarray]:
        """The network's hazards, each modality's effect on them, and who has each modality."""
        self.eval()
        parts = []
        for out in map(self, Batches(patients)):
            coalitions = Coalitions(self.network, out.embeddings, out.present, self.readout.level)
            parts.append((out.hazards, coalitions.effects(), out.present))
        return [torch.cat(part).cpu().double().numpy() for part in zip(*parts, strict=True)]

    def _positions(self, batch: Batch) -> Tensor:
        return batch.positions.to(self.device, non_blocking=True)

    def _alignment_loss(self, output: NetworkOutput, batch: Batch) -> Tensor:
        embeddings, present = (
            whole_batch(own, batch) for own in (output.embeddings, output.present)
        )
        return self.alignment(embeddings, present > 0, self._positions(batch))
