"""What a fitted model says about patients."""

from dataclasses import dataclass, field

import numpy as np

from survbind.models.fitted import Fitted, unfitted
from survbind.privacy import shared_median
from survbind.survival import grid
from survbind.survival.curves import Curves
from survbind.survival.risk_sets import RiskSets


@dataclass(frozen=True)
class Prediction:
    """Survival curves and risks, the training patients' median risk, and modalities' attention."""

    curves: Curves
    risk: np.ndarray
    median_risk: float
    attention: dict[str, np.ndarray] = field(default_factory=dict)


class BaselineHazard(Fitted):
    """The hazard over time that turns log hazard ratios into curves, and curves into risks."""

    def __init__(self) -> None:
        super().__init__()
        self.edges, self.rates, self.median_risk = unfitted(), unfitted(), unfitted()
        self.risk_weights = unfitted()

    def cut_time(self, edges: np.ndarray, event_times: np.ndarray) -> None:
        """Set the intervals. Each counts in a risk by its share of the training events."""
        self.edges, self.risk_weights = edges, edges[-1] * grid.event_shares(edges, event_times)

    def fit_rates(self, time: np.ndarray, event: np.ndarray, log_ratio: np.ndarray) -> None:
        """`log_ratio` has a row for each patient, and one column or one for each interval."""
        risk_sets = RiskSets(time, event, self.edges if log_ratio.shape[1] > 1 else None)
        fit = risk_sets.likelihood(_bounded(log_ratio[risk_sets.order]))
        self.rates = risk_sets.baseline(fit, self.edges) / np.diff(self.edges)

    def fit(
        self,
        time: np.ndarray,
        event: np.ndarray,
        log_ratio: np.ndarray,
        edges: np.ndarray | None = None,
    ) -> None:
        """Fit the intervals, unless their `edges` are given, the rates and the median risk."""
        self.cut_time(grid.hazard_edges(time, event) if edges is None else edges, time[event])
        self.fit_rates(time, event, log_ratio)
        self.remember_median(self.curves(log_ratio))

    def curves(self, log_ratio: np.ndarray) -> Curves:
        return Curves(self.edges, self.rates * np.exp(_bounded(log_ratio)))

    def risk(self, curves: Curves) -> np.ndarray:
        """Minus a mean survival time. Where curves cross, the times when events happen decide."""
        return -(curves.interval_means() * self.risk_weights).sum(axis=1)

    def predict(self, log_ratio: np.ndarray) -> Prediction:
        curves = self.curves(log_ratio)
        return Prediction(curves, self.risk(curves), float(self.median_risk))

    def remember_median(self, training: Curves) -> None:
        self.median_risk = np.array(shared_median(self.risk(training)))


def _bounded(log_ratio: np.ndarray) -> np.ndarray:
    return np.clip(log_ratio, -30, 30)
