"""All that is said of one row of a table: the prediction, and what it rests on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from survbind.attribution.evidence import Evidence

_COLUMNS = ["modality", "kind", "file", "item", "x", "y", "z", "text"]
_WEIGHTS = ["contribution", "linear", "network", "attention"]


@dataclass
class Case:
    """A patient, or one of their chest studies. What the model does not give stays empty.

    Args:
        prediction: The row of `predictions.csv`.
        has: Whether each modality is there.
        curves: Survival over time (the index), of `patient` and perhaps of `average`.
        evidence: SurvBind's contributions, by modality.
        withheld: Another model's risk without each modality.
        clinical: The clinical cells that such a model read.
        regions: MRANet's boxes on `image`, with their risk.
    """

    prediction: pd.Series
    has: dict[str, bool]
    curves: pd.DataFrame | None = None
    evidence: dict[str, Evidence] = field(default_factory=dict)
    withheld: dict[str, float] = field(default_factory=dict)
    clinical: dict[str, str] = field(default_factory=dict)
    image: Path | None = None
    regions: pd.DataFrame | None = None

    @property
    def contributions(self) -> dict[str, float]:
        return {name: own.items["contribution"].sum() for name, own in self.evidence.items()}

    @property
    def log_hazard_ratio(self) -> float:
        return sum(self.contributions.values())

    @property
    def uses_network(self) -> bool:
        return any(own.items["network"].any() for own in self.evidence.values())

    def summary(self) -> dict[str, object]:
        """The prediction, then a few numbers for each modality."""
        row = {str(name): value for name, value in self.prediction.items()}
        if self.evidence:
            row["log_hazard_ratio"] = self.log_hazard_ratio
            for name in self.has:
                own = self.evidence.get(name)
                row[f"contribution_{name}"] = self.contributions.get(name, 0.0)
                row[f"network_attention_{name}"] = own.modality_attention if own else 0.0
        return row | {f"risk_without_{name}": risk for name, risk in self.withheld.items()}


def weight_tables(cases: Sequence[Case]) -> dict[str, pd.DataFrame]:
    """One patient's `items`, `words` and `regions`: those that there are."""
    evidence = [(name, own) for case in cases for name, own in case.evidence.items()]
    parts = {
        "items": [own.items.assign(modality=name) for name, own in evidence],
        "words": [own.words.assign(modality=n) for n, own in evidence if own.words is not None],
        "regions": [case.regions for case in cases if case.regions is not None],
    }
    tables = {kind: pd.concat(own, ignore_index=True) for kind, own in parts.items() if own}
    for kind, columns in {
        "items": _COLUMNS + _WEIGHTS,
        "words": ["modality", "word", "count", "contribution"],
    }.items():
        if kind in tables:
            tables[kind] = tables[kind].reindex(columns=columns)
    return tables


def strongest(items: pd.DataFrame, count: int) -> pd.DataFrame:
    """The items of the largest contribution, of either sign, in that order."""
    return items.iloc[np.argsort(-items["contribution"].abs().to_numpy(), kind="stable")[:count]]
