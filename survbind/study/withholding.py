"""What a model predicts when one modality is kept from it, and what that costs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from survbind.data.chest.studies import Studies
from survbind.data.patients import Patients
from survbind.metrics.observed import FEWEST_SHOWN
from survbind.metrics.scoring import rank_beside
from survbind.models.baselines.chest_inputs import available_with_report
from survbind.models.trainable import TrainableModel


def withheld_risks(
    models: Sequence[TrainableModel], patients: Patients, risk: np.ndarray
) -> dict[str, pd.DataFrame]:
    """For each modality, who `has` it, and the `risk` without it: NaN where nothing is left."""
    used = {
        name: has
        for name, has in available_with_report(patients).items()
        if any(name in model.layout for model in models)
    }
    tables = {}
    for name, has in used.items() if len(used) > 1 else ():
        has_another = np.sum(list(used.values()), axis=0) > has
        without = np.where(has_another, risk, np.nan)
        if len(changed := np.flatnonzero(has & has_another & ~np.isnan(patients.time))):
            deprived = _without(patients.take(changed), name)
            without[changed] = np.mean([model.predict(deprived).risk for model in models], axis=0)
        tables[name] = pd.DataFrame({"has": has, "risk": without}, patients.rows)
    return tables


def score_withheld(rows: pd.DataFrame, withheld: dict[str, pd.DataFrame]) -> dict[str, Any]:
    """The C-index of some `scored_rows` with and without each modality, on the same patients."""
    tables = {name: table.loc[rows.index] for name, table in withheld.items()}
    kept = {name: table["risk"].notna().to_numpy() for name, table in tables.items()}
    affected = {name: int(table["has"][kept[name]].sum()) for name, table in tables.items()}
    shown = [name for name in tables if affected[name] >= FEWEST_SHOWN]

    # Modalities that leave the same patients, as most do, share their resamples.
    alike: dict[bytes, list[str]] = {}
    for name in shown:
        alike.setdefault(kept[name].tobytes(), []).append(name)
    scores = {}
    for names in alike.values():
        chosen = kept[names[0]]
        risks = [tables[name]["risk"].to_numpy()[chosen] for name in names]
        complete, others = rank_beside(rows[chosen], risks)
        for name, other in zip(names, others, strict=True):
            counts = {"patients": int(chosen.sum()), "had_it": affected[name]}
            metrics = {
                "with": complete,
                "without": other["c_index"],
                "difference": other["c_index_difference"],
            }
            scores[name] = counts | metrics
    return {name: scores[name] for name in shown}


def _without(patients: Patients, name: str) -> Patients:
    if isinstance(patients, Studies) and name == "image":
        return replace(patients, images=np.full(len(patients), None))
    if isinstance(patients, Studies) and name == "report":
        return replace(patients, sections=np.full_like(patients.sections, ""))
    return patients.without(name)
