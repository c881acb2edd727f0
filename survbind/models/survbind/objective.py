"""SurvBind's survival loss, with progressive disambiguation of censored patients."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from survbind.survival import likelihoods


@dataclass(frozen=True)
class Objective:
    """The losses and their weights.

    Args:
        likelihood: `piecewise` credits a censored patient with the time observed. `discrete`, the
            paper's, credits the whole interval, and so overestimates survival.
        intervals: How many intervals time is cut into, at quantiles of the training event times.
        censored: The weight of censored patients.
        disambiguation: The final weight of their pseudo-labels. 0 turns them off.
        warm_up: Whether that weight rises as `exp(-5 (1 - t/T)^2)`, rather than being constant.
        alignment: The weight of the contrastive loss. 0 turns it off.
        anchor_hubs: Whether alignment moves only the other modalities. A hub that moves learns what
            the pair has in common, which need not be what predicts survival.
        temperature: Of the contrastive loss.
        queue: The pairs that each contrastive queue holds. 0 contrasts within the batch alone.
    """

    likelihood: Literal["piecewise", "discrete"] = "piecewise"
    intervals: int = 4
    censored: float = 1.0
    disambiguation: float = 0.1
    warm_up: bool = True
    alignment: float = 0.1
    anchor_hubs: bool = True
    temperature: float = 0.07
    queue: int = 64

    def __post_init__(self) -> None:
        if min(self.intervals, self.temperature) <= 0:
            raise ValueError("intervals and temperature must be positive")
        if min(self.censored, self.disambiguation, self.alignment, self.queue) < 0:
            raise ValueError("weights and the queue's length cannot be negative")

    def pseudo_label_weight(self, progress: float) -> float:
        return self.disambiguation * (math.exp(-5 * (1 - progress) ** 2) if self.warm_up else 1)

    def log_chances(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The log chances of dying in, and of living through, each interval that is reached."""
        if self.likelihood == "discrete":
            return likelihoods.log_chances_from_logits(outputs)
        return likelihoods.log_chances_from_log_hazard(outputs)

    def patient_losses(self, outputs: Tensor, targets: "Targets") -> dict[str, Tensor]:
        """The unweighted terms, for each patient and member."""
        interval, event = targets.interval[:, None], targets.event[:, None]
        chances = self.log_chances(outputs)
        if self.likelihood == "discrete":
            fit = likelihoods.discrete_loss(*chances, interval, event)
        else:
            observed = targets.observed[:, None]
            fit = likelihoods.piecewise_exponential_loss(outputs, interval, event, observed)
        terms = {"uncensored": fit * event, "censored": fit * ~event}
        if self.disambiguation:
            terms["disambiguation"] = likelihoods.disambiguation_loss(*chances, interval, event)
        return terms

    def total(self, terms: dict[str, Tensor], progress: float) -> Tensor:
        pseudo = self.pseudo_label_weight(progress) * terms.get("disambiguation", 0)
        survival = terms["uncensored"] + self.censored * (terms["censored"] + pseudo)
        return survival + self.alignment * terms.get("alignment", 0)


@dataclass
class Targets:
    """The training patients' outcomes on the time grid."""

    interval: Tensor
    event: Tensor
    observed: Tensor  # the share of each interval's hazard; the last is open, so it can exceed 1
    offset: Tensor  # what the network's output is added to: the baseline hazard and linear path
    trains: Tensor  # whether each member may learn from the patient

    @classmethod
    def of(
        cls,
        interval: np.ndarray,
        event: np.ndarray,
        observed: np.ndarray,
        offset: np.ndarray,
        held_out: np.ndarray,
    ) -> "Targets":
        return cls(
            torch.from_numpy(interval),
            torch.from_numpy(event),
            torch.from_numpy(observed).float(),
            torch.from_numpy(offset).float(),
            torch.from_numpy(~held_out),
        )

    def take(self, positions: Tensor) -> "Targets":
        return Targets(*(values[positions] for values in vars(self).values()))

    def to(self, device: torch.device) -> "Targets":
        return Targets(*(values.to(device) for values in vars(self).values()))
