"""Results as text for the console."""

from survbind.metrics.scoring import Metrics
from survbind.report.wording import BASELINES, CONTROLS, format_metric


def format_metrics(metrics: Metrics) -> str:
    """Report metrics stand beside their controls. Each region's IoU is left to metrics.json."""
    plain, controlled = (
        [["metric", "value (95% interval)", ""]],
        [["report metric", "model", *CONTROLS]],
    )
    for name, metric in metrics.items():
        value = format_metric(metric, ".2g" if name.endswith("_p") else ".3f")
        if f"{name}_constant" in metrics:
            controlled.append(
                [name, value, *(format_metric(metrics[f"{name}_{c}"], ".3f") for c in CONTROLS)]
            )
        elif not (name.startswith("iou_") or name.endswith(CONTROLS)):
            notes = [f"up to {metric['horizon']:g}"] if "horizon" in metric else []
            notes += [metric["reason"]] if "reason" in metric else []
            plain.append([name, value, "; ".join(notes)])
    return "\n\n".join(align(rows) for rows in (plain, controlled) if len(rows) > 1)


def format_baselines(baselines: dict[str, Metrics]) -> str:
    rows = [["baseline", "its C-index", "model minus baseline"]]
    for name, metrics in baselines.items():
        own, gap = metrics["c_index"], metrics["c_index_difference"]
        difference = own["reason"] if own["value"] is None else format_metric(gap, "+.3f")
        rows.append([BASELINES.get(name, name), format_metric(own, ".3f"), difference])
    return align(rows)


def align(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
