"""What a run's numbers amount to, in plain words. A claim needs its whole 95% interval."""

from collections.abc import Iterator
from statistics import NormalDist
from typing import Literal, NamedTuple

from survbind.metrics.bootstrap import Metric, Metrics
from survbind.metrics.subgroups import FEWEST_EVENTS
from survbind.report.wording import (
    CONTROLS,
    format_metric,
    format_time,
    side_of,
)

_FEW_EVENTS = 50
_LAST_DIGIT = 5e-4
_WORTHWHILE = 0.02  # of the C-index
_RIVALS = {
    "cox_clinical": {
        1: "It adds to the clinical columns.",
        0: "It adds nothing measurable to the clinical columns.",
        -1: "It does worse than the clinical columns alone.",
    },
    "ridge_cox": {
        1: "It beats a ridge Cox model of the same inputs.",
        0: "It is not measurably better than a ridge Cox model of the same inputs.",
        -1: "It does worse than a ridge Cox model of the same inputs.",
    },
}
_RANKING = {
    1: "The model ranks patients better than chance.",
    0: "The model is not shown to rank patients better than chance.",
    -1: "The model ranks patients worse than chance.",
}
_HEADLINES = {"chexbert_f1": "findings F1", "rules_f1": "findings F1", "bleu_4": "BLEU-4"}
Tone = Literal["good", "plain", "warning"]


class Finding(NamedTuple):
    tone: Tone
    claim: str
    evidence: str


def survival_findings(
    metrics: Metrics,
    baselines: dict[str, Metrics],
    events: int,
    unit: str,
    clinical_columns: str = "",
) -> Iterator[Finding]:
    """Ranking, the gain on each baseline, and calibration.

    Args:
        metrics: The model's.
        baselines: Each baseline's, with the paired differences.
        events: Among the scored patients.
        unit: Of time.
        clinical_columns: The names of the clinical baseline's inputs.
    """
    c_index = metrics["c_index"]
    if c_index["value"] is None:
        reason = c_index["reason"].capitalize()
        yield Finding("warning", "The model's ranking could not be scored.", f"{reason}.")
        return
    if events < FEWEST_EVENTS:
        claim = f"With {events} event{'s' * (events != 1)}, the survival model cannot be judged."
        evidence = f"Its C-index is {format_metric(c_index)}, but no interval here is reliable."
        yield Finding("warning", claim, evidence)
        return
    side = side_of(c_index, 0.5)
    evidence = f"Its C-index is {format_metric(c_index)}; chance is 0.5."
    yield Finding("good" if side > 0 else "warning", _RANKING[side], evidence)

    for name in _RIVALS:
        if name in baselines and (gap := baselines[name]["c_index_difference"])["low"] is not None:
            finding = _beside(name, gap)
            if name == "cox_clinical" and clinical_columns:
                own = baselines[name]["c_index"]["value"]
                alone = f"Cox on {clinical_columns} has a C-index of {own:.3f}."
                finding = finding._replace(evidence=f"{alone} {finding.evidence}")
            yield finding
    if baselines and "cox_clinical" not in baselines:
        evidence = "So this run cannot show whether the model adds to age, stage and the like."
        yield Finding("plain", "No clinical columns were used.", evidence)
    if pattern := informative_missingness(baselines):
        yield Finding(
            "warning",
            "Which modalities a patient has predicts the outcome by itself.",
            f"That C-index is {format_metric(pattern)}, so part of the score may reflect how data "
            "were collected. Compare with --data.score_with.",
        )
    yield from _calibration(metrics, unit)
    if events < _FEW_EVENTS:
        claim = f"The scored patients have only {events} events."
        yield Finding("warning", claim, "With so few, even the intervals are rough.")


def informative_missingness(baselines: dict[str, Metrics]) -> Metric | None:
    """The C-index of knowing only which modalities a patient has, if it is above chance."""
    pattern = baselines.get("cox_missingness", {}).get("c_index")
    return pattern if pattern and side_of(pattern, 0.5) > 0 else None


def image_findings(metrics: Metrics, template: Metrics) -> Iterator[Finding]:
    for name, title in _HEADLINES.items():
        controls = [metrics.get(f"{name}_{control}") for control in CONTROLS]
        if known := [control for control in controls if control and control["value"] is not None]:
            best = max(known, key=lambda control: control["value"])
            subject = f"By {title}, its reports"
            yield from _against(metrics[name], best, subject, "reports that ignore the image")
    if "iou" in template:
        yield from _against(metrics["iou"], template["iou"], "By IoU, its boxes", "a fixed layout")


def _beside(baseline: str, gap: Metric) -> Finding:
    side = side_of(gap, 0) if abs(gap["value"]) >= _LAST_DIGIT else 0
    evidence = f"The paired difference in C-index is {format_metric(gap, '+.3f')}."
    if gap["low"] == gap["high"] == 0:
        evidence = "The two have the same C-index."
    elif side == 0 and gap["high"] > _WORTHWHILE:
        evidence += " That holds zero, but is too wide to rule out a gain."
    # Matching the linear model of the same inputs is no fault: the default model contains it.
    level: Tone = "plain" if baseline == "ridge_cox" and side == 0 else "warning"
    return Finding("good" if side > 0 else level, _RIVALS[baseline][side], evidence)


def _against(ours: Metric, control: Metric, subject: str, name: str) -> Iterator[Finding]:
    """These scores have no paired difference, so a win needs intervals that do not overlap."""
    if ours["value"] is None:
        return
    evidence = f"They score {format_metric(ours)} against {format_metric(control)}."
    if control["high"] is not None and side_of(ours, control["high"]) > 0:
        yield Finding("good", f"{subject} beat {name}.", evidence)
    elif ours["value"] > control["value"] + _LAST_DIGIT:
        yield Finding("plain", f"{subject} are not clearly better than {name}.", evidence)
    else:
        yield Finding("warning", f"{subject} are no better than {name}.", evidence)


def _calibration(metrics: Metrics, unit: str) -> Iterator[Finding]:
    faults = {
        ("observed_expected_", 1): "are too low",
        ("observed_expected_", -1): "are too high",
        ("calibration_slope_", -1): "are too extreme",
        ("calibration_slope_", 1): "vary too little",
    }
    prefixes = tuple(prefix for prefix, _ in faults)
    tested = {n: m for n, m in metrics.items() if n.startswith(prefixes) and m["low"] is not None}
    if unscored := [
        format_time(name.removeprefix("brier_null_"))
        for name, metric in metrics.items()
        if name.startswith("brier_null_") and metric["value"] is None
    ]:
        claim = f"Its probabilities at {', '.join(unscored)} {unit} could not be checked."
        yield Finding("warning", claim, "Nobody was followed for so long. Check the unit of time.")
    found = []
    for (prefix, side), fault in faults.items():
        horizons = [
            format_time(name.removeprefix(prefix))
            for name, metric in tested.items()
            if name.startswith(prefix) and side_of(_widened(metric, len(tested)), 1) == side
        ]
        found += [f"{fault} at {', '.join(horizons)} {unit}"] if horizons else []
    if found:
        evidence = f"The predicted chances of an event {', and '.join(found)}."
        yield Finding("warning", "Its probabilities show signs of miscalibration.", evidence)


def _widened(metric: Metric, tests: int) -> Metric:
    """By Bonferroni's rule. Of six plain intervals, one would often miss by chance."""
    factor = NormalDist().inv_cdf(0.025 / tests) / NormalDist().inv_cdf(0.025)
    value = metric["value"]
    return {end: value + factor * (metric[end] - value) for end in ("low", "high")}
