"""Forest plots of a run's C-indices, for a paper."""

from typing import Any

from matplotlib.figure import Figure

from survbind.metrics.bootstrap import Metric, Metrics
from survbind.report.figures import BLUE, MUTED, styled, svg_of
from survbind.report.wording import BASELINES, format_metric, subgroup_name

_Rows = list[tuple[str, Metric | None]]  # one with no metric is a heading


def draw_forests(
    analysis: dict[str, Any], metrics: Metrics, baselines: dict[str, Metrics]
) -> dict[str, str]:
    """The SVG of each plot that has rows, by its file's name."""
    models: _Rows = [(analysis["method"]["model"], metrics["c_index"])]
    models += [(BASELINES[name], own["c_index"]) for name, own in baselines.items()]
    withheld: _Rows = [(name, own["difference"]) for name, own in analysis["withheld"].items()]
    subgroups: _Rows = []
    for column, own in analysis["subgroups"].items():
        subgroups += [(subgroup_name(column), None)] if own["groups"] else []
        subgroups += [(subgroup_name(group["value"]), group["c_index"]) for group in own["groups"]]
    plots = {
        "c_index": (models, 0.5, "C-index"),
        "withheld": (withheld, 0.0, "Loss of C-index without the modality"),
        "subgroups": (subgroups, 0.5, "C-index"),
    }
    return {name: svg_of(forest(*plot)) for name, plot in plots.items() if plot[0]}


def forest(rows: _Rows, reference: float, label: str) -> Figure:
    height = 0.7 + 0.26 * len(rows)
    with styled():
        figure = Figure((8, height))
        axes = figure.add_axes((0.38, 0.6 / height, 0.35, 1 - 0.7 / height))
        beside = {"transform": axes.get_yaxis_transform(), "va": "center"}
        for row, (name, metric) in enumerate(rows):
            axes.text(-1.06, row, name, None, weight="normal" if metric else "bold", **beside)
            if metric:
                axes.text(1.05, row, format_metric(metric), None, **beside)
        known = {row: m for row, (_, m) in enumerate(rows) if m and m["low"] is not None}
        value, low, high = ([m[part] for m in known.values()] for part in ("value", "low", "high"))
        axes.axvline(reference, color=MUTED, linewidth=0.8, linestyle="--")
        axes.hlines(list(known), low, high, color=BLUE)
        axes.plot(value, list(known), "o", color=BLUE, markersize=5)
        axes.set(ylim=(len(rows) - 0.5, -0.5), yticks=[], xlabel=label)
        axes.locator_params("x", nbins=5, steps=[1, 2, 5, 10])
        axes.spines["left"].set_visible(False)
    return figure
