"""Survival curves with a constant hazard in each interval."""

from dataclasses import dataclass

import numpy as np

from survbind.survival.grid import exposure


@dataclass(frozen=True)
class Curves:
    """A hazard rate for each patient (row) and interval (column). The last one has no end."""

    edges: np.ndarray
    rates: np.ndarray

    @classmethod
    def through(cls, times: np.ndarray, survival: np.ndarray) -> "Curves":
        """The curves that start at 1 and pass through the given survival at each time."""
        edges = np.append(0.0, times)
        hazard = -np.log(np.clip(survival, 1e-300, 1))
        return cls(edges, np.diff(hazard, prepend=0, axis=1) / np.diff(edges))

    def survival(self, times: np.ndarray) -> np.ndarray:
        return np.exp(-np.einsum("pk,tk->pt", self.rates, exposure(self.edges, times)))

    def interval_means(self) -> np.ndarray:
        """Each patient's (row) mean survival within each interval (column), up to its edge."""
        hazard = self.rates * np.diff(self.edges)
        mean_within = np.divide(-np.expm1(-hazard), hazard, np.ones_like(hazard), where=hazard > 0)
        return self.survival(self.edges[:-1]) * mean_within
