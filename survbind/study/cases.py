"""A trained model's predictions for some rows, each with what it rests on."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from survbind.attribution.case import Case
from survbind.attribution.contributions import contributions, reference_curves
from survbind.attribution.evidence import Labeller
from survbind.data import ChestXrayDataModule, CohortDataModule
from survbind.data.base import TableDataModule
from survbind.data.modalities import Columns
from survbind.models import SurvBind
from survbind.models.baselines.chest_inputs import available_with_report
from survbind.study.forecasts import Forecasts
from survbind.study.trained import TrainedFold
from survbind.study.withholding import withheld_risks

_CURVE_POINTS = 120
_NOT_PREDICTED = ["time", "event", "competing", "scored", "reference", "constant_report"]


class Explainer:
    """Explains rows of a loaded table. Curves run to the time `until`."""

    def __init__(self, data: TableDataModule, until: float) -> None:
        self.data, self.times = data, np.linspace(0, until, _CURVE_POINTS)
        self.labellers: dict[str, Labeller] = {}
        if isinstance(data, CohortDataModule):
            self.labellers = {name: Labeller(data, name) for name in data.patients.inputs}

    def cases(self, folds: Sequence[TrainedFold], rows: np.ndarray, label: str) -> Iterator[Case]:
        """By the ensemble of `folds`. SurvBind is traced, and any other model is asked again."""
        data, patients = self.data, self.data.patients.take(rows)
        models = [fold.model for fold in folds if fold.model.layout]
        plain = [replace(fold, baselines={}) for fold in folds]
        forecasts = Forecasts.of(plain, data, rows, label, extras=False)
        table = forecasts.model.drop(columns=_NOT_PREDICTED, errors="ignore")
        survival = [model.predict(patients).curves.survival(self.times) for model in models]

        traced = [model for model in models if isinstance(model, SurvBind)]
        parts = contributions(traced, patients)
        average = [reference_curves(model).survival(self.times)[0] for model in traced]
        withheld = {}
        if models and not traced:
            # Only those with an outcome are asked again, as only they could be scored.
            everyone = replace(patients, time=np.zeros(len(rows)))
            withheld = withheld_risks(models, everyone, table["risk"].to_numpy())

        reads_reports = any("report" in model.layout for model in models)
        available = available_with_report(patients) if reads_reports else patients.available
        for at, row in enumerate(rows):
            has = {name: bool(present[at]) for name, present in available.items()}
            case = Case(table.loc[row], has)
            if models:
                curve = np.mean([own[at] for own in survival], axis=0)
                case.curves = pd.DataFrame({"patient": curve}, self.times)
                if traced:
                    case.curves["average"] = np.mean(average, axis=0)
                    case.evidence = {
                        name: self.labellers[name].evidence(row, own)
                        for name, own in parts[at].items()
                    }
            risks = {name: own["risk"][row] for name, own in withheld.items() if has[name]}
            case.withheld = {name: risk for name, risk in risks.items() if not np.isnan(risk)}
            if isinstance(data, ChestXrayDataModule):
                _add_study(case, data, row, forecasts.regions)
            yield case


def _add_study(
    case: Case, data: ChestXrayDataModule, row: int, regions: pd.DataFrame | None
) -> None:
    if regions is not None and row in regions.index:
        case.image, case.regions = data.patients.images[row], regions.loc[[row]]
    table = data.cohort.table
    for name, modality in data.modalities.items():
        if isinstance(modality, Columns) and case.has[name]:
            columns = modality.names(data.schemas[name])
            case.clinical = {
                column: table.raw(column)[row] for column in columns if column in table
            }
