"""The curves of a run, from `analysis.json`. Axes are placed by hand, which is much the faster."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from survbind.metrics.bootstrap import Metric, Metrics
from survbind.report.figures import BLUE, GREEN, MUTED, ORANGE, PURPLE, styled, svg_of
from survbind.report.wording import BASELINES, format_p, format_time

_WIDTH = 9.0
_GROUPS = {"low": BLUE, "high": ORANGE}
_LINES: dict[str, dict[str, Any]] = {
    "model": {"color": BLUE, "linewidth": 2.2},
    "cox_clinical": {"color": ORANGE, "linewidth": 1.2, "linestyle": "--"},
    "ridge_cox": {"color": GREEN, "linewidth": 1.2, "linestyle": "-."},
    "cox_missingness": {"color": PURPLE, "linewidth": 1},
}


def draw_curves(
    analysis: dict[str, Any], metrics: Metrics, unit: str, competing: bool
) -> dict[str, str]:
    """The SVG of each figure that the run has the data for, by its file's name."""
    figures = {}
    with styled():
        if analysis.get("risk_groups"):
            name = "cumulative_incidence" if competing else "kaplan_meier"
            figures[name] = risk_groups(analysis, metrics["log_rank_p"], unit, competing)
        if analysis.get("calibration"):
            figures["calibration"] = calibration(analysis["calibration"], unit, competing)
        if analysis.get("over_time"):
            figures["over_time"] = over_time(analysis["over_time"], metrics, unit)
    return {name: svg_of(figure) for name, figure in figures.items()}


def risk_groups(analysis: dict[str, Any], log_rank: Metric, unit: str, competing: bool) -> Figure:
    figure = Figure((_WIDTH, 4.1))
    axes = figure.add_axes((0.11, 0.27, 0.86, 0.7))
    curves, at_risk = analysis["risk_groups"], analysis["at_risk"]
    below = axes.get_xaxis_transform()
    for row, group in enumerate(group for group in _GROUPS if group in curves):
        curve, colour, name = curves[group], _GROUPS[group], f"{group.capitalize()} risk"
        label = f"{name}: {curve['patients']:,} patients, {curve['events']:,} events"
        band = curve["time"], curve["low"], curve["high"]
        axes.fill_between(*band, step="post", color=colour, alpha=0.14, linewidth=0)
        axes.step(curve["time"], curve["value"], where="post", color=colour, lw=1.8, label=label)
        height = -0.27 - 0.07 * row
        axes.text(-0.125, height, name, color=colour, transform=axes.transAxes)
        for time, count in zip(at_risk["time"], at_risk[group], strict=True):
            axes.text(time, height, f"{count:,}", color=colour, ha="center", transform=below)
    axes.text(-0.125, -0.2, "Number at risk", weight="bold", transform=axes.transAxes)
    if log_rank["value"] is not None:
        test = "Cause-specific log-rank" if competing else "Log-rank"
        axes.plot([], [], " ", label=f"{test} {format_p(log_rank['value'])}")

    axes.set_xticks(at_risk["time"], list(map(format_time, at_risk["time"])))
    axes.set_xlim(0, max(curve["time"][-1] for curve in curves.values()) or 1)
    axes.set(ylim=(0, 1.02), xlabel=f"Time ({unit})")
    axes.set_ylabel("Cumulative incidence" if competing else "Share without the event")
    axes.grid(axis="y")
    axes.legend(loc="upper left" if competing else "lower left")
    return figure


def calibration(bins: dict[str, list[dict[str, float]]], unit: str, competing: bool) -> Figure:
    across, side, down = min(len(bins), 3), 2.3, math.ceil(len(bins) / 3)
    figure = Figure((_WIDTH, 3.1 * down))
    for position, (horizon, points) in enumerate(bins.items()):
        row, column = divmod(position, across)
        left = 1.5 * (3 - across) + 3 * column + 0.6
        place = left / _WIDTH, (down - row - 0.84) / down, side / _WIDTH, side / 3.1 / down
        axes = figure.add_axes(place)
        top = min(1.0, math.ceil(10.5 * max(max(p["high"], p["predicted"]) for p in points)) / 10)
        axes.plot([0, 1], [0, 1], color=MUTED, linewidth=0.8, linestyle="--")
        _with_intervals(axes, [point["predicted"] for point in points], points)
        net = "net " * competing
        axes.set(xlim=(0, top or 1), ylim=(0, top or 1), xlabel=f"Predicted {net}risk")
        axes.set(ylabel=f"Observed {net}risk", title=f"By {format_time(horizon)} {unit}")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    return figure


def over_time(curves: dict[str, Any], metrics: Metrics, unit: str) -> Figure:
    figure = Figure((_WIDTH, 3.7))
    times, scores = curves["time"], curves["scores"]
    panels = {"brier": "Brier score (lower is better)", "auc": "AUC (higher is better)"}
    brier, auc = (figure.add_axes((left, 0.24, 0.42, 0.68)) for left in (0.06, 0.56))
    for axes, (measure, title) in zip((brier, auc), panels.items(), strict=True):
        for name, own in scores.items():
            label = BASELINES.get(name, "this model")
            axes.plot(times, np.array(own[measure], float), label=label, **_LINES[name])
        reported = {
            float(name.removeprefix(f"{measure}_")): metric
            for name, metric in metrics.items()
            if name.rpartition("_")[0] == measure and metric["low"] is not None
        }
        shown = {time: metric for time, metric in reported.items() if time <= times[-1]}
        _with_intervals(axes, list(shown), list(shown.values()))
        axes.set(title=title, xlabel=f"Time ({unit})", xlim=(0, 1.02 * times[-1]))
        axes.locator_params(nbins=5, steps=[1, 2, 5, 10])
        axes.grid(axis="y")

    uninformed: dict[str, Any] = {"color": MUTED, "linewidth": 1.2, "linestyle": ":"}
    null = np.array(scores["model"]["brier_null"], float)
    brier.plot(times, null, label="no information", **uninformed)
    auc.plot([0, times[-1]], [0.5, 0.5], **uninformed)
    brier.set_ylim(bottom=0)
    auc.set_ylim(max(0, min(0.4, auc.get_ylim()[0])), 1.01)
    figure.legend(
        *brier.get_legend_handles_labels(),
        loc="lower center",
        ncols=5,
        fontsize=8,
        columnspacing=1.2,
        handletextpad=0.5,
    )
    return figure


def _with_intervals(axes: Axes, positions: list[float], points: list[Metric]) -> None:
    value, low, high = ([point[part] for point in points] for part in ("value", "low", "high"))
    axes.vlines(positions, low, high, color=BLUE, linewidth=1, zorder=4)
    axes.plot(positions, value, "o", color=BLUE, markersize=4.5, clip_on=False, zorder=4)
