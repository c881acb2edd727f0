"""What `compare` produced, and the files that keep it."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from survbind import cautions
from survbind.io.atomic import write_json, write_text
from survbind.io.tables import write_table
from survbind.metrics.comparison import compare_models
from survbind.report.comparison import (
    Block,
    Compared,
    as_latex,
    as_markdown,
    blocks_of,
    differences_figure,
)
from survbind.report.figures import inline_svg, svg_of
from survbind.report.page import render
from survbind.study.directory import RunDirectory
from survbind.study.jobs import Job
from survbind.study.method import versions
from survbind.study.plan import Plan
from survbind.study.tracking import Tracker, WandbOptions, log_table


@dataclass
class Comparison:
    """The contents of a comparison's directory.

    Args:
        table: `comparison.csv`: a row for each endpoint and model.
        metrics: `metrics.json`: the same by endpoint and model, with each seed's value.
        blocks: The tables of `comparison.md`.
    """

    directory: Path
    table: pd.DataFrame
    metrics: Compared
    blocks: list[Block]


def write_comparison(
    directory: RunDirectory,
    plan: Plan,
    predictions: list[tuple[Job, pd.DataFrame]],
    wandb: WandbOptions,
) -> Comparison:
    path = directory.path
    runs: dict[str, dict[str, list[pd.DataFrame]]] = defaultdict(lambda: defaultdict(list))
    for job, table in predictions:
        runs[job.endpoint][job.model].append(table)
    compared = {endpoint: compare_models(own) for endpoint, own in runs.items()}
    result = Comparison(directory.destination, _flat(compared), compared, blocks_of(compared))

    stacked = {(job.endpoint, job.model, job.seed): table for job, table in predictions}
    names = ["endpoint", "model", "seed"]
    write_table(
        path / "predictions.csv", pd.concat(stacked, names=[*names, None]).reset_index(names)
    )
    write_json(path / "metrics.json", compared)
    write_table(path / "comparison.csv", result.table)
    caption = _caption(plan, any("competing" in table for _, table in predictions))
    write_text(path / "comparison.md", as_markdown(result.blocks, caption))
    write_text(path / "comparison.tex", as_latex(result.blocks, caption))
    picture = None
    if figure := differences_figure(compared):
        write_text(path / "figures" / "differences.svg", svg := svg_of(figure))
        picture = inline_svg(svg, "Each model's C-index minus the first's, with its interval")
    page = render(
        "comparison.html",
        blocks=result.blocks,
        caption=caption,
        figure=picture,
        cautions=cautions.given(),
    )
    write_text(path / "report.html", page)

    jobs = {str(job): f"jobs/{job.identity}" for job, _ in predictions}
    directory.finish(
        {"protocol": plan.protocol, "seeds": plan.seeds, "jobs": jobs, "versions": versions()}
    )
    with Tracker(wandb, directory.destination, {"seeds": plan.seeds}).run(
        "comparison", "summary"
    ) as logger:
        if logger:
            log_table(logger, "comparison", result.table)
    return result


def _flat(compared: Compared) -> pd.DataFrame:
    rows = []
    for endpoint, models in compared.items():
        for model, metrics in models.items():
            row: dict[str, object] = {"endpoint": endpoint, "model": model}
            for name, metric in metrics.items():
                row |= {
                    count: metric[count]
                    for count in ("patients", "events")
                    if count in metric and count not in row
                }
                row |= {
                    name: metric["value"],
                    f"{name}_low": metric["low"],
                    f"{name}_high": metric["high"],
                }
            rows.append(row)
    return pd.DataFrame(rows)


def _caption(plan: Plan, competing: bool) -> str:
    where = "the same folds" if plan.protocol == "crossval" else "the same test split"
    seeds = f", as the mean of {len(plan.seeds)} seeds" if len(plan.seeds) > 1 else ""
    return (
        f"Every model is scored on {where}, and on the patients whom all can predict{seeds}. "
        "Brackets are 95% bootstrap intervals over patients. A difference is the row minus the "
        "first row, on the same resamples. A lower Brier score is better."
    ) + competing * " Competing events count as censoring, so scores are cause-specific."
