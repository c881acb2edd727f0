"""Several models, each run with several seeds, scored on the same patients and resamples."""

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np
import pandas as pd

from survbind.metrics.bootstrap import RESAMPLES, Metrics, interval
from survbind.metrics.reports import report_draws
from survbind.metrics.scoring import scored_rows, survival_draws

Runs = Mapping[str, Sequence[pd.DataFrame]]
"""Each model's predictions table for each seed. The first model is the reference."""


def compare_models(runs: Runs, resamples: int = RESAMPLES) -> dict[str, Metrics]:
    """Each model's metrics as the mean over seeds, and `<metric>_difference`: it minus the first.

    Seeds share their patients, so a resample is averaged over them before the interval is taken.
    """
    compared: dict[str, Metrics] = {model: {} for model in runs}
    for column, draws_of in (("risk", _survival), ("reference", _reports)):
        able = {model: own for model, own in runs.items() if all(column in t for t in own)}
        tables, counts = draws_of([table for own in able.values() for table in own], resamples)
        drawn, means = iter(tables), {}
        for model, own in able.items() if tables else ():
            seeds = [next(drawn) for _ in own]
            for name in [name for name in seeds[0] if all(name in seed for seed in seeds)]:
                mean = means[model, name] = np.mean([seed[name] for seed in seeds], axis=0)
                by_seed = [float(seed[name][0]) for seed in seeds]
                compared[model][name] = interval(mean) | {"seeds": by_seed, **counts}
                if (first := next(iter(runs))) != model and (first, name) in means:
                    compared[model][f"{name}_difference"] = interval(mean - means[first, name])
    return compared


_Drawn = tuple[list[dict[str, np.ndarray]], dict[str, int]]


def _survival(tables: list[pd.DataFrame], resamples: int) -> _Drawn:
    shared = _on_shared_rows([scored_rows(table) for table in tables], ["patient_id"])
    if not shared:
        return [], {}
    counts = {"patients": len(shared[0]), "events": int(shared[0]["event"].sum())}
    return survival_draws(shared, resamples), counts


def _reports(tables: list[pd.DataFrame], resamples: int) -> _Drawn:
    keys = ["patient_id", "image"]
    written = [table[table["reference"] != ""].drop_duplicates(keys) for table in tables]
    shared = _on_shared_rows([table.sort_values(keys) for table in written], keys)
    if not shared:
        return [], {}
    references, patients = (shared[0][column].tolist() for column in ("reference", "patient_id"))
    reports = [table["report"].tolist() for table in shared]
    return report_draws(reports, references, patients, resamples), {"patients": len(set(patients))}


def _on_shared_rows(tables: list[pd.DataFrame], keys: list[str]) -> list[pd.DataFrame]:
    """The rows that every table has, or no table if there is none."""
    indices = [pd.MultiIndex.from_frame(table[keys]) for table in tables]
    if not tables or (shared := reduce(lambda a, b: a.intersection(b), indices)).empty:
        return []
    return [table[index.isin(shared)] for table, index in zip(tables, indices, strict=True)]
