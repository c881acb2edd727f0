"""The C-index within each value of a column."""

import re
from typing import Any

import numpy as np
import pandas as pd

from survbind.metrics.bootstrap import RESAMPLES, Metric, interval, resample, undefined
from survbind.metrics.discrimination import Concordance
from survbind.metrics.observed import FEWEST_SHOWN
from survbind.survival.kaplan_meier import Sample, divide

FEWEST_PATIENTS, FEWEST_EVENTS = 20, 10


def score_subgroups(
    rows: pd.DataFrame, values: np.ndarray, resamples: int = RESAMPLES
) -> dict[str, Any]:
    """The `groups` of some `scored_rows` that are large enough to score, and a count of the rest.

    A small group is not named, since its value could be an id.
    """
    sizes = rows.groupby(values)["event"].agg(["size", "sum"])
    large = (sizes["size"] >= FEWEST_PATIENTS) & (sizes["sum"] >= FEWEST_EVENTS)
    rest = int(sizes["size"][~large].sum())
    groups = [
        {
            "value": value,
            "patients": int(patients),
            # Taken from the total, the others' events would give the outcomes of the few left.
            "events": None if 0 < rest < FEWEST_SHOWN else int(events),
            "c_index": within_folds(rows[values == value], resamples),
        }
        for value, patients, events in sorted(sizes[large].itertuples(), key=_natural_order)
    ]
    return {"groups": groups, "small_groups": int((~large).sum()), "small_patients": rest}


def within_folds(rows: pd.DataFrame, resamples: int = RESAMPLES) -> Metric:
    """Harrell's C-index over the pairs that share a fold, since folds' risks differ in scale.

    Pairs are pooled: a subgroup has too few in one fold for a mean over folds to be steady.
    """
    pairs = np.zeros((2, 1 + resamples))
    for position, (_, own) in enumerate(rows.groupby("fold")):
        time, event, risk = (own[column].to_numpy() for column in ("time", "event", "risk"))
        chunks = [
            _pairs(Sample(time, event, weights), risk)[:, min(chunk, 1) :]
            for chunk, weights in enumerate(resample(len(own), resamples, seed=position))
        ]
        pairs += np.hstack(chunks)
    if pairs[1, 0] == 0:
        return undefined("no two patients of one fold are comparable")
    return interval(divide(*pairs))


def _natural_order(group: tuple[Any, ...]) -> tuple[bool, list[str]]:
    """Site 2 before site 10, and no value last."""
    parts = re.split(r"(\d+)", group[0].casefold())
    return not group[0], [part.zfill(20) if part.isdigit() else part for part in parts]


def _pairs(sample: Sample, risk: np.ndarray) -> np.ndarray:
    """The weights of the concordant and of the comparable pairs, in each resample."""
    events = sample.at_each_time(sample.event)
    comparable = (events * (sample.at_risk(np.ones_like(sample.event)) - events)).sum(axis=0)
    ranked = comparable[0] > 0 and np.ptp(risk) > 0
    share = np.nan_to_num(Concordance(sample, risk).harrell()) if ranked else 0.5
    return np.stack([share * comparable, comparable])
