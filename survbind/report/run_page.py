"""`report.html` and `figures/`. They are made from aggregates alone, so they can be shared."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from survbind.io.atomic import write_text
from survbind.metrics.bootstrap import Metric, Metrics
from survbind.metrics.folds import FEWEST_IN_FOLD
from survbind.metrics.observed import FEWEST_SHOWN
from survbind.metrics.subgroups import FEWEST_EVENTS, FEWEST_PATIENTS
from survbind.report import wording
from survbind.report.charts import draw_curves
from survbind.report.figures import inline_svg
from survbind.report.forests import draw_forests
from survbind.report.page import render
from survbind.report.verdict import Finding, image_findings, survival_findings


@dataclass(frozen=True)
class RunReport:
    """The contents of `run.json`, `metrics.json`, `baselines.json` and `analysis.json`."""

    record: dict[str, Any]
    metrics: Metrics
    baselines: dict[str, Metrics]
    analysis: dict[str, Any]

    def write(self, folder: Path) -> None:
        figures = {}
        if self.scores_survival:
            unit = self.record["cohort"]["time_unit"]
            figures = draw_curves(self.analysis, self.metrics, unit, self.competing)
            # The page draws these within its tables, so they are only saved.
            forests = draw_forests(self.analysis, self.metrics, self.baselines)
            for name, svg in (figures | forests).items():
                write_text(folder / "figures" / f"{name}.svg", svg)
        page = render(
            "run.html",
            **vars(self),
            scores_survival=self.scores_survival,
            competing=self.competing,
            findings=list(self.findings()),
            figures={n: inline_svg(svg, n.replace("_", " ")) for n, svg in figures.items()},
            horizons=[n.removeprefix("auc_") for n in self.metrics if n.startswith("auc_")],
            controlled=[name for name in self.metrics if f"{name}_constant" in self.metrics],
            fewest={"shown": FEWEST_SHOWN, "patients": FEWEST_PATIENTS, "events": FEWEST_EVENTS},
            wording=wording,
            span_of=span_of,
        )
        write_text(folder / "report.html", page)

    @property
    def scores_survival(self) -> bool:
        return "risk_groups" in self.analysis

    @property
    def competing(self) -> bool:
        return "competing_events" in self.record["cohort"]

    def findings(self) -> Iterator[Finding]:
        yield from self._caveats()
        if self.scores_survival:
            events, unit = self.record["scored"]["events"], self.record["cohort"]["time_unit"]
            columns = self.analysis["method"]["clinical_columns"]
            yield from survival_findings(self.metrics, self.baselines, events, unit, columns)
        yield from image_findings(self.metrics, self.analysis.get("template_boxes", {}))
        if self.competing:
            yield Finding(
                "plain",
                "The model is cause-specific.",
                "It treats a competing event as censoring, so one minus its survival is a net "
                "risk, which overstates a patient's chance of having the event.",
            )

    def _caveats(self) -> Iterator[Finding]:
        """What a reader must know before any score."""
        command = self.record["command"]
        if command == "predict":
            evidence = "To score the model against known outcomes, run survbind test."
            yield Finding("plain", "These are predictions, and nothing was scored.", evidence)
        elif "scored" in self.record and not self.scores_survival:
            evidence = f"Fewer than {FEWEST_SHOWN} patients with an outcome were scored."
            yield Finding("warning", "Survival results are not shown.", evidence)
        elif "c_index" in self.metrics and not self.scores_survival:
            reason = self.metrics["c_index"]["reason"].capitalize()
            yield Finding("warning", "The model was not scored.", f"{reason}.")
        elif not self.scores_survival:
            evidence = "No survival stage was trained."
            yield Finding("plain", "This model does not predict survival.", evidence)
        if command == "validate":
            evidence = "Validation patients may have guided training. Use them to compare settings."
            yield Finding("warning", "These scores may be optimistic.", evidence)
        if overlap := self.record.get("seen_in_training"):
            evidence = "If they are the same patients, every score here is optimistic."
            yield Finding("warning", f"{overlap:,} of the scored ids were in training.", evidence)
        if small := self.analysis.get("small_folds"):
            names = ", ".join(map(wording.subgroup_name, small))
            claim = f"Fold{'s' * (len(small) > 1)} {names}: too small to score."
            evidence = f"A fold of under {FEWEST_IN_FOLD} patients counts in no metric or horizon."
            yield Finding("warning", claim, evidence)
        for caution in self.record["cautions"]:
            claim, stop, evidence = caution.partition(". ")
            yield Finding("warning", claim + stop.strip(), evidence)


def span_of(metrics: Iterable[Metric], reference: float, step: float) -> tuple[float, float]:
    """Round ends for an axis that holds the reference and all the intervals."""
    ends = [reference, *(m[part] for m in metrics for part in ("value", "low", "high"))]
    steps = [end / step for end in ends if end is not None]
    low, high = math.floor(min(steps) + 1e-9), math.ceil(max(steps) - 1e-9)
    return low * step, max(high, low + 1) * step
