"""Names and numbers as a reader sees them."""

from typing import Any

import numpy as np

from survbind.metrics.bootstrap import Metric

CONTROLS = ("constant", "shuffled")
BASELINES = {
    "cox_clinical": "Cox, clinical columns",
    "ridge_cox": "ridge Cox, all modalities",
    "cox_missingness": "Cox, missing modalities",
}
_LONGEST_NAME = 40
_REPORT_METRICS = {"meteor": "METEOR", "rouge_l": "ROUGE-L", "cider": "CIDEr-D"}
_LABELLERS = {"rules": "rule labeller", "chexbert": "CheXbert"}


def format_metric(metric: Metric, style: str = ".3f") -> str:
    if metric["value"] is None:
        return "undefined"
    style = style.replace(".", "z.")  # no -0.000
    interval = (
        "" if metric["low"] is None else f" ({metric['low']:{style}} to {metric['high']:{style}})"
    )
    return f"{metric['value']:{style}}{interval}"


def format_p(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"


def format_time(time: float | str) -> str:
    return np.format_float_positional(float(time), 4, fractional=False, trim="-")


def format_facts(facts: dict[str, Any]) -> str:
    shown = {name: f"{v:.3g}" if isinstance(v, float) else v for name, v in facts.items()}
    return "; ".join(f"{name.replace('_', ' ')} {value}" for name, value in shown.items())


def subgroup_name(value: str) -> str:
    name = " ".join(value.split()) or "(no value)"
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"


def report_metric_name(name: str) -> str:
    family, _, part = name.partition("_")
    if family in _LABELLERS:
        return f"Findings {part.replace('f1', 'F1')}, {_LABELLERS[family]}"
    return _REPORT_METRICS.get(name, f"{family.upper()}-{part}")


def side_of(metric: Metric, reference: float) -> int:
    """1 if the whole interval is above the reference, -1 if below, and otherwise 0."""
    if metric["low"] is None:
        return 0
    return int(metric["low"] > reference) - int(metric["high"] < reference)
