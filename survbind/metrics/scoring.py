"""All the survival metrics of a predictions table: within each fold, then averaged over folds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from survbind.metrics import calibration
from survbind.metrics.bootstrap import RESAMPLES, Metric, Metrics, interval, undefined
from survbind.metrics.discrimination import Concordance, cumulative_auc
from survbind.metrics.folds import FEWEST_IN_FOLD, Folds
from survbind.metrics.groups import log_rank
from survbind.metrics.predictions import horizon_label, survival_columns
from survbind.metrics.samples import fold_samples, repeats_patients, sample_of
from survbind.metrics.undefined import Undefined
from survbind.survival.curves import Curves
from survbind.survival.kaplan_meier import Sample

# A metric in each fold: its value followed by its resamples, or the reason that it has none.
_Draws = dict[str, np.ndarray | str]

_INTEGRATION_STEPS = 100
_TRUNCATED = ("c_index_uno", "integrated_brier", "integrated_brier_null")
_TOO_SMALL = f"it has under {FEWEST_IN_FOLD} patients, and is too small to score"
_PAIRED = ("c_index", "integrated_brier")


def score(predictions: pd.DataFrame, resamples: int = RESAMPLES) -> Metrics:
    """Each metric's value and 95% percentile interval, or the reason that it is undefined."""
    return score_beside(predictions, {}, resamples)[0]


def score_beside(
    predictions: pd.DataFrame, rivals: Mapping[str, pd.DataFrame], resamples: int = RESAMPLES
) -> tuple[Metrics, dict[str, Metrics]]:
    """The metrics, and each rival's main ones with the paired difference: ours minus the rival's.

    A rival's table has the same rows, and is scored on the same resamples.
    """
    ours = scored_rows(predictions)
    if ours.empty:
        return {"c_index": undefined("no patient with an outcome was scored")}, {}
    folds = Folds(ours)
    horizon = folds.horizon
    tables = [(ours, None), *((scored_rows(table), _PAIRED) for table in rivals.values())]
    draws, *others = _draw(tables, folds, resamples)
    metrics = {name: _summarise(name, by_fold, folds) for name, by_fold in draws.items()}
    for name in set(_TRUNCATED) & set(metrics):
        metrics[name]["horizon"] = horizon
    metrics["log_rank_p"] = _log_rank(ours)

    return metrics, {
        rival: _paired(draws, theirs, folds) for rival, theirs in zip(rivals, others, strict=True)
    }


def rank_beside(
    rows: pd.DataFrame, risks: Sequence[np.ndarray], resamples: int = RESAMPLES
) -> tuple[Metric, list[Metrics]]:
    """The C-index of some `scored_rows`, and with each other set of risks: its own and the gap."""
    tables = [(rows.assign(risk=risk), ("c_index",)) for risk in [rows["risk"].to_numpy(), *risks]]
    draws, *others = _draw(tables, folds := Folds(rows), resamples)
    complete = _summarise("c_index", draws["c_index"], folds)
    return complete, [_paired(draws, theirs, folds) for theirs in others]


def survival_draws(tables: Sequence[pd.DataFrame], resamples: int) -> list[dict[str, np.ndarray]]:
    """For `scored_rows` of the same patients, each main metric as `[fold, 1 + resample]`.

    The resamples are shared, and a fold in which the metric is undefined is NaN.
    """
    drawn = _draw([(rows, _PAIRED) for rows in tables], Folds(tables[0]), resamples)
    unknown = np.full(1 + resamples, np.nan)
    return [
        {
            name: np.stack([unknown if isinstance(d, str) else d for d in by_fold.values()])
            for name, by_fold in own.items()
        }
        for own in drawn
    ]


def scored_rows(predictions: pd.DataFrame) -> pd.DataFrame:
    rows = predictions[predictions["time"].notna()]
    if "scored" in rows:
        rows = rows[rows["scored"].astype(bool)]
    rows = rows.assign(event=rows["event"].astype(bool), fold=rows.get("fold", ""))
    rows = rows.assign(fold=rows["fold"].fillna("").astype(str))
    # A fixed order, so that sorting the table changes no interval.
    return rows.sort_values([c for c in ("fold", "patient_id", "time", "event") if c in rows])


def _draw(
    tables: Sequence[tuple[pd.DataFrame, tuple[str, ...] | None]], folds: Folds, resamples: int
) -> list[dict[str, _Draws]]:
    """The named metrics, or all, of tables with the same outcomes. They share each resample."""
    everyone, horizon = sample_of(tables[0][0]), folds.horizon
    drawn: list[dict[str, _Draws]] = [{} for _ in tables]
    for fold, own, sample in fold_samples(tables[0][0], resamples):
        for (rows, only), draws in zip(tables, drawn, strict=True):
            for name, measure in _measures(sample, everyone, rows.iloc[own], horizon):
                if only is None or name in only:
                    by_fold = draws.setdefault(name, {})
                    small = fold in folds.too_small
                    by_fold[fold] = _TOO_SMALL if small else _extend(by_fold.get(fold), measure)
    return drawn


def _extend(
    earlier: np.ndarray | str | None, measure: Callable[[], np.ndarray]
) -> np.ndarray | str:
    """Add a chunk's values. Each starts with the patients as they are, and one copy is enough."""
    try:
        return measure() if earlier is None else np.append(earlier, measure()[1:])
    except Undefined as reason:
        return str(reason)


def _measures(
    sample: Sample, everyone: Sample, rows: pd.DataFrame, safe_horizon: float
) -> Iterator[tuple[str, Callable[[], np.ndarray]]]:
    concordance = Concordance(sample, rows["risk"].to_numpy())
    yield "c_index", concordance.harrell
    yield "c_index_uno", partial(concordance.uno, safe_horizon)

    columns = survival_columns(rows.columns)
    for horizon, column in columns.items():
        survival, at = rows[column].to_numpy(), horizon_label(horizon)
        yield f"brier_{at}", partial(_brier, sample, survival[:, None], np.array([horizon]))
        yield f"brier_null_{at}", partial(_brier, sample, everyone, np.array([horizon]))
        yield f"auc_{at}", partial(cumulative_auc, sample, -survival, horizon)
        for name, measure in (
            ("observed_expected", partial(calibration.observed_over_expected, sample, everyone)),
            ("calibration_slope", partial(calibration.calibration_slope, sample)),
        ):
            yield f"{name}_{at}", partial(measure, survival, horizon)

    if columns and safe_horizon > 0:
        times = np.linspace(0, safe_horizon, _INTEGRATION_STEPS + 1)
        curves = Curves.through(np.array(list(columns)), rows[list(columns.values())].to_numpy())
        yield "integrated_brier", partial(_brier, sample, curves.survival(times), times)
        yield "integrated_brier_null", partial(_brier, sample, everyone, times)


def _brier(sample: Sample, survival: np.ndarray | Sample, times: np.ndarray) -> np.ndarray:
    """The Brier score at one time, or its mean over several. A `Sample` gives the null's."""
    if isinstance(survival, Sample):
        scores = calibration.null_brier(sample, survival, times)
    else:
        scores = calibration.brier(sample, survival, times)
    return scores[0] if len(times) == 1 else calibration.mean_over_time(scores, times)


def _paired(ours: dict[str, _Draws], rival: dict[str, _Draws], folds: Folds) -> Metrics:
    metrics: Metrics = {}
    for name, theirs in rival.items():
        gaps = {fold: _difference(ours[name][fold], theirs[fold]) for fold in theirs}
        metrics[name] = _summarise(name, theirs, folds)
        metrics[f"{name}_difference"] = _summarise(name, gaps, folds)
    return metrics


def _difference(ours: np.ndarray | str, theirs: np.ndarray | str) -> np.ndarray | str:
    if isinstance(ours, str):
        return ours
    return theirs if isinstance(theirs, str) else ours - theirs


def _summarise(name: str, draws: _Draws, folds: Folds) -> Metric:
    reasons = {fold: reason for fold, reason in draws.items() if isinstance(reason, str)}
    values = {fold: drawn for fold, drawn in draws.items() if not isinstance(drawn, str)}
    if not values:
        return undefined("; ".join(dict.fromkeys(reasons.values())))

    unknown = np.full_like(next(iter(values.values())), np.nan)
    metric = interval(folds.mean(name, np.stack([values.get(fold, unknown) for fold in draws])))
    if len(draws) > 1:
        metric["folds"] = {f: float(values[f][0]) if f in values else None for f in draws}
    if reasons:
        metric["reason"] = "; ".join(
            f"fold {f} is left out, as {why}" for f, why in reasons.items()
        )
    return metric


def _log_rank(rows: pd.DataFrame) -> Metric:
    """One test over all folds, since risk groups, unlike risks, mean the same in each."""
    if repeats_patients(rows):
        return undefined("a patient is in several folds")
    if "risk_group" in rows:
        high, cut = rows["risk_group"] == "high", "the risk_group column"
    else:
        high = rows["risk"] > rows.groupby("fold")["risk"].transform("median")
        cut = "the median risk of the scored patients, within each fold"
    try:
        statistic, p_value = log_rank(*(c.to_numpy() for c in (rows["time"], rows["event"], high)))
    except Undefined as reason:
        return undefined(str(reason))
    return {"value": p_value, "low": None, "high": None, "statistic": statistic, "groups": cut}
