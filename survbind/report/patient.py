"""One patient's page. It holds their id, words and images, so it is no part of a run's report."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from survbind.attribution.case import Case, strongest
from survbind.attribution.evidence import WHOLE_ROW
from survbind.radiology.regions import SECTIONS
from survbind.report.page import render
from survbind.report.patient_figures import survival_figure
from survbind.report.patient_views import view_chest, view_files
from survbind.report.wording import format_time


@dataclass(frozen=True)
class Provenance:
    """Which model a page describes.

    Args:
        fold: The fold of a cross-validation whose model never saw the patient, if that one is used.
        ensemble: How many models' mean is shown.
        in_training: Whether any of them was trained on a patient with this id. None is unknown.
        competing: Whether hazards are those of one cause among several.
        cautions: The warnings about the table that the patient is in.
    """

    model: str
    fold: str
    ensemble: int
    in_training: bool | None
    time_unit: str
    landmark: float | None
    competing: bool
    cautions: Sequence[str] = ()


def patient_page(patient: str, cases: Sequence[Case], about: Provenance) -> str:
    since = f" from the landmark at {format_time(about.landmark)}" if about.landmark else ""
    return render(
        "patient.html",
        patient=patient,
        cases=cases,
        about=about,
        sections=SECTIONS,
        horizons=_horizons,
        survival_figure=lambda case: survival_figure(
            case.curves, _horizons(case), about.time_unit.capitalize() + since
        ),
        view_files=view_files,
        view_chest=view_chest,
        strongest=strongest,
        whole_row=WHOLE_ROW,
        exp=math.exp,
        rows=_rows,
        signed=_signed,
        format_time=format_time,
    )


def _horizons(case: Case) -> dict[float, float]:
    survival = case.prediction.filter(regex="^survival_").items()
    return {float(str(name).removeprefix("survival_")): chance for name, chance in survival}


def _rows(table: pd.DataFrame) -> list[dict[Hashable, Any]]:
    return table.to_dict("records")


def _signed(value: float) -> str:
    """One tile of thousands adds little, so small values keep two figures."""
    text = f"{value:+.2f}" if abs(value) >= 0.1 else f"{value:+.2g}" if value else "0"
    return text.replace("-", "\N{MINUS SIGN}")
