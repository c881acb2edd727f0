"""Results as text for the console."""

from survbind.metrics.scoring import Metric, Metrics

_CONTROLS = ("constant", "shuffled")
_BASELINES = {
    "cox_clinical": "Cox, clinical columns",
    "ridge_cox": "ridge Cox, all modalities",
    "cox_missingness": "Cox, missing modalities",
}


def format_metrics(metrics: Metrics) -> str:
    """Report metrics stand beside their controls. Each region's IoU is left to metrics.json."""
    plain, controlled = (
        [["metric", "value (95% interval)", ""]],
        [["report metric", "model", *_CONTROLS]],
    )
    for name, metric in metrics.items():
        value = _format(metric, ".2g" if name.endswith("_p") else ".3f")
        if f"{name}_constant" in metrics:
            controlled.append(
                [name, value, *(_format(metrics[f"{name}_{c}"], ".3f") for c in _CONTROLS)]
            )
        elif not (name.startswith("iou_") or name.endswith(_CONTROLS)):
            notes = [f"up to {metric['horizon']:g}"] if "horizon" in metric else []
            notes += [metric["reason"]] if "reason" in metric else []
            plain.append([name, value, "; ".join(notes)])
    return "\n\n".join(_align(rows) for rows in (plain, controlled) if len(rows) > 1)


def format_baselines(baselines: dict[str, Metrics]) -> str:
    rows = [["baseline", "its C-index", "model minus baseline"]]
    for name, metrics in baselines.items():
        own, gap = metrics["c_index"], metrics["c_index_difference"]
        difference = own["reason"] if own["value"] is None else _format(gap, "+.3f")
        rows.append([_BASELINES.get(name, name), _format(own, ".3f"), difference])
    return _align(rows)


def _format(metric: Metric, style: str) -> str:
    if metric["value"] is None:
        return "undefined"
    interval = (
        "" if metric["low"] is None else f" ({metric['low']:{style}} to {metric['high']:{style}})"
    )
    return f"{metric['value']:{style}}{interval}"


def _align(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
