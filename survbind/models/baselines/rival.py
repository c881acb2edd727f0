"""What SurvBind's rivals share: their inputs, the Cox loss, stopping, and survival curves."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from survbind.data.batches import Batch, Batches
from survbind.data.patients import Patients
from survbind.models.base import SurvivalModule, member_mean, ranking
from survbind.models.baselines.inputs import StandardInputs
from survbind.models.distributed import whole_batch
from survbind.models.fitted import Fitted, module_list, unfitted
from survbind.models.prediction import BaselineHazard, Prediction
from survbind.models.recalibration import Blend
from survbind.survival import grid
from survbind.survival.likelihoods import cox_loss


@dataclass
class Risks:
    """What a rival's network gives. Each head has a Cox loss, and the prediction is their mean."""

    log_ratios: Tensor  # [patient, head]
    penalties: dict[str, Tensor]  # the further losses, unweighted: [patient] each


class HeldOutScale(Fitted):
    """From `outputs[patient, member]` to log hazard ratios, scaled on held-out patients."""

    def __init__(self) -> None:
        super().__init__()
        self.centre, self.blend = unfitted(), Blend()

    def fit(self, sample: Patients, outputs: np.ndarray, held_out: np.ndarray) -> float:
        """Give the loss by which SurvBind, too, chooses its epoch."""
        # The Cox loss leaves each member's level arbitrary.
        self.centre = np.average(outputs, axis=0, weights=held_out)
        centred = member_mean(outputs - self.centre, held_out)[:, None]
        return self.blend.fit(sample.time, sample.event, np.zeros_like(centred), centred)

    def forward(self, outputs: np.ndarray, members: np.ndarray | None = None) -> np.ndarray:
        return self.blend.weights[1] * member_mean(outputs - self.centre, members)[:, None]


class Rival(SurvivalModule):
    """A network that is trained with the Cox loss. A subclass supplies `new_network`.

    Args:
        components: Vectors are first reduced to this many principal components, as in SurvBind.
            Null keeps them all, standardised.
        members: Networks whose log hazards are averaged. Each holds out a fifth of the patients.
        patience: Stop after this many epochs with no better held-out loss. Null never does.
        learning_rate: Of AdamW.
        weight_decay: Of AdamW.
    """

    def __init__(
        self,
        components: int | None = 64,
        members: int = 1,
        patience: int | None = 8,
        learning_rate: float = 2e-3,
        weight_decay: float = 0.1,
    ) -> None:
        super().__init__(members, patience, learning_rate, weight_decay)
        self.components = components
        self.penalty_weights: dict[str, float] = {}
        self.scale, self.baseline = HeldOutScale(), BaselineHazard()

    @abstractmethod
    def new_network(self, widths: list[int]) -> nn.Module:
        """A module from a list of `PackedBags` of these widths, one a modality, to `Risks`.

        Every layer must run on every batch, even one of no patients, so that DDP finds all
        gradients.
        """

    def create_fitted_parts(self) -> None:
        self.inputs = StandardInputs(self.layout, self.components)

    def create_network(self) -> None:
        widths = self.inputs.create_scalers()
        self.networks = module_list(self.new_network(widths) for _ in range(self.members))

    def prepare(self, training: Patients, held_out: np.ndarray) -> None:
        self.inputs.fit_tables(training.records)
        self.create_network()
        self.inputs.fit_scalers(training.inputs)
        time, event = training.time, training.event
        self.baseline.cut_time(grid.hazard_edges(time, event), time[event])
        self._training, self._held_out = training, held_out

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        positions = batch.positions.cpu().numpy()
        time, event = (
            torch.from_numpy(outcome[positions]).to(self.device, non_blocking=True)
            for outcome in (self._training.time, self._training.event)
        )
        each = []
        for network, trains in zip(self.networks, ~self._held_out[positions].T, strict=True):
            risks = self._run(network, batch, trains)
            rows = torch.from_numpy(np.flatnonzero(trains)).to(self.device, non_blocking=True)
            with torch.autocast(self.device.type, enabled=False):
                heads = risks.log_ratios[rows].T
                cox = torch.stack([cox_loss(head, time[rows], event[rows]) for head in heads])
                means = {n: own.sum() / max(len(rows), 1) for n, own in risks.penalties.items()}
                each.append({"cox": cox.sum(), **means})
        terms = {name: torch.stack([own[name] for own in each]).mean() for name in each[0]}
        penalty = sum(weight * terms[name] for name, weight in self.penalty_weights.items())
        return terms | {"loss": terms["cox"] + penalty}

    def outputs(self, batch: Batch) -> Tensor:
        return self._log_ratios(batch, self._held_out[batch.positions.cpu().numpy()])

    def assess(self, outputs: np.ndarray) -> dict[str, float]:
        unseen = np.flatnonzero(self._held_out.any(axis=1))
        sample, held_out = self._training.take(unseen), self._held_out[unseen]
        scores = {"loss": self.scale.fit(sample, outputs[unseen], held_out)}
        log_ratio = self.scale(outputs[unseen], held_out)
        self.baseline.fit_rates(sample.time, sample.event, log_ratio)
        self.baseline.remember_median(self.baseline.curves(log_ratio))
        return scores | ranking(sample, log_ratio[:, 0])

    def on_train_end(self) -> None:
        """A fifth of the patients is too few for a hazard in every interval, so all then set it."""
        super().on_train_end()
        if not self._held_out.any(axis=1).all():
            training = self._training
            self.baseline.fit(training.time, training.event, self.log_ratio(training))

    @torch.no_grad()
    def log_ratio(self, patients: Patients, members: np.ndarray | None = None) -> np.ndarray:
        """Each patient's (row) log hazard ratio, in one column."""
        self.eval()
        used = np.ones((len(patients), self.members), bool) if members is None else members
        parts = [self._log_ratios(b, used[b.positions.numpy()]).cpu() for b in Batches(patients)]
        return self.scale(torch.cat(parts).double().numpy(), members)

    def predict(self, patients: Patients, members: np.ndarray | None = None) -> Prediction:
        return self.baseline.predict(self.log_ratio(patients, members))

    def _log_ratios(self, batch: Batch, members: np.ndarray) -> Tensor:
        """`[patient, member]`, computed where `members` says so, and zero elsewhere."""
        pairs = zip(self.networks, members.T, strict=True)
        return torch.stack([self._run(n, batch, own).log_ratios.mean(1) for n, own in pairs], dim=1)

    def _run(self, network: nn.Module, batch: Batch, chosen: np.ndarray) -> Risks:
        """A row for each patient of the whole batch. Those not `chosen` cost nothing, and get 0."""
        own = chosen[batch.share]
        risks = network(self.inputs(batch.inputs, own))
        penalties = [penalty.float() for penalty in risks.penalties.values()]
        columns = torch.column_stack([risks.log_ratios.float(), *penalties])
        rows = torch.from_numpy(np.flatnonzero(own)).to(self.device, non_blocking=True)
        columns = columns.new_zeros(len(own), columns.shape[1]).index_copy(0, rows, columns)
        whole, heads = whole_batch(columns, batch), risks.log_ratios.shape[1]
        return Risks(whole[:, :heads], dict(zip(risks.penalties, whole.T[heads:], strict=True)))
