"""Several models, each run with several seeds, scored on the same patients and resamples."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce

import numpy as np
import pandas as pd

from survbind.metrics.bootstrap import RESAMPLES, Metrics, interval, known_mean
from survbind.metrics.folds import Folds
from survbind.metrics.reports import report_draws
from survbind.metrics.scoring import scored_rows, survival_draws

Runs = Mapping[str, Sequence[pd.DataFrame]]
"""Each model's predictions table for each seed. The first model is the reference."""


def compare_models(runs: Runs, resamples: int = RESAMPLES) -> dict[str, Metrics]:
    """Each model's metrics as the mean over seeds, and `<metric>_difference`: it minus the first.

    Seeds share their patients, so a resample is averaged over them before the interval is taken.
    A difference is over the folds in which both models have the metric.
    """
    compared: dict[str, Metrics] = {model: {} for model in runs}
    for column, draws_of in (("risk", _survival), ("reference", _reports)):
        able = {model: own for model, own in runs.items() if all(column in t for t in own)}
        tables, counts, mean = draws_of(
            [table for own in able.values() for table in own], resamples
        )
        drawn, first, by_fold = iter(tables), next(iter(runs)), {}
        for model, own in able.items() if tables else ():
            seeds = [next(drawn) for _ in own]
            for name in seeds[0]:
                by_seed = [mean(name, seed[name])[0] if name in seed else np.nan for seed in seeds]
                if np.isnan(by_seed).any():
                    continue
                folds = by_fold[model, name] = known_mean([seed[name] for seed in seeds])
                facts = {"seeds": list(map(float, by_seed)), **counts}
                compared[model][name] = interval(mean(name, folds)) | facts
                if model != first and (first, name) in by_fold:
                    gaps = mean(name, folds - by_fold[first, name])
                    if np.isfinite(gaps[0]):
                        compared[model][f"{name}_difference"] = interval(gaps)
    return compared


_Drawn = tuple[list[dict[str, np.ndarray]], dict[str, int], Callable[[str, np.ndarray], np.ndarray]]
"""Each table's metrics by fold and resample, the counts, and a metric's mean over the folds."""


def _survival(tables: list[pd.DataFrame], resamples: int) -> _Drawn:
    shared = _on_shared_rows([scored_rows(table) for table in tables], ["patient_id"])
    if not shared:
        return [], {}, _only_fold
    counts = {"patients": len(shared[0]), "events": int(shared[0]["event"].sum())}
    return survival_draws(shared, resamples), counts, Folds(shared[0]).mean


def _reports(tables: list[pd.DataFrame], resamples: int) -> _Drawn:
    keys = ["patient_id", "image"]
    written = [table[table["reference"].fillna("") != ""].drop_duplicates(keys) for table in tables]
    shared = _on_shared_rows([table.sort_values(keys) for table in written], keys)
    if not shared:
        return [], {}, _only_fold
    references, patients = (shared[0][column].tolist() for column in ("reference", "patient_id"))
    reports = [table["report"].tolist() for table in shared]
    drawn = report_draws(reports, references, patients, resamples)
    as_one_fold = [{name: draws[None] for name, draws in own.items()} for own in drawn]
    return as_one_fold, {"patients": len(set(patients))}, _only_fold


def _only_fold(metric: str, values: np.ndarray) -> np.ndarray:
    return values[0]


def _on_shared_rows(tables: list[pd.DataFrame], keys: list[str]) -> list[pd.DataFrame]:
    """The rows that every table has, or no table if there is none."""
    indices = [pd.MultiIndex.from_frame(table[keys]) for table in tables]
    if not tables or (shared := reduce(lambda a, b: a.intersection(b), indices)).empty:
        return []
    return [table[index.isin(shared)] for table, index in zip(tables, indices, strict=True)]
