"""The three plain Cox models that every run is compared with."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
from torch import Tensor, nn

from survbind.data.base import TableDataModule
from survbind.data.patients import Input, Patients, Records
from survbind.data.splits import Split
from survbind.errors import InputError
from survbind.models.base import require_cohort
from survbind.models.layout import InputLayout, Layout, is_table, layout_of
from survbind.models.linear import ALL_TERMS, LinearRisk, Terms
from survbind.models.linear_terms import Assay, Clinical
from survbind.models.prediction import BaselineHazard, Prediction
from survbind.models.trainable import Session, TrainableModel


class CoxBaseline(nn.Module):
    """A Cox model of some terms, with a piecewise-constant baseline hazard."""

    def __init__(self, layout: Layout, terms: Terms) -> None:
        super().__init__()
        self.linear = LinearRisk(layout, terms)
        self.baseline = BaselineHazard()

    def fit(self, training: Patients) -> None:
        training = self._view(training)
        self.linear.fit(training)
        self.baseline.fit(training.time, training.event, self.linear(training))

    def predict(self, patients: Patients) -> Prediction:
        return self.baseline.predict(self.linear(self._view(patients)))

    def _view(self, patients: Patients) -> Patients:
        return patients


class MissingnessCox(CoxBaseline):
    """Sees only which modalities a patient has. If that predicts, missingness leaks the outcome."""

    def __init__(self, layout: Layout) -> None:
        pattern = InputLayout(kind="clinical", width=len(layout), side=None, hub=False)
        super().__init__({"pattern": pattern}, {"clinical": [Clinical]})
        self.modalities = list(layout)

    def _view(self, patients: Patients) -> Patients:
        has = np.stack([patients.inputs[name].present for name in self.modalities], axis=1)
        count = len(patients)
        pattern = Records(
            has.astype(np.float32), np.empty((count, 0), np.int64), np.ones(count, bool)
        )
        return replace(patients, inputs={"pattern": Input(pattern)})


def clinical_modalities(layout: Layout) -> list[str]:
    """The table named `clinical` where there is one, and otherwise every narrow table."""
    if "clinical" in layout and is_table(layout["clinical"]):
        return ["clinical"]
    return [name for name, entry in layout.items() if entry["kind"] == "clinical"]


def plain_baselines(layout: Layout, clinical: list[str] | None = None) -> dict[str, CoxBaseline]:
    """The unfitted baselines. The clinical one is left out if there are no clinical columns.

    Args:
        layout: The inputs of the model that they are compared with.
        clinical: The modalities of the clinical one. The default is `clinical_modalities`.
    """
    chosen = clinical_modalities(layout) if clinical is None else clinical
    terms: Terms = {"clinical": [Clinical], "assay": [Assay]}
    baselines = {
        "cox_clinical": CoxBaseline({name: layout[name] for name in chosen}, terms),
        "ridge_cox": CoxBaseline(layout, ALL_TERMS),
        "cox_missingness": MissingnessCox(layout),
    }
    return {name: baseline for name, baseline in baselines.items() if len(baseline.linear.terms)}


class Cox(TrainableModel):
    """One of the plain baselines as a model of its own.

    Args:
        kind: Ridge Cox on all modalities, Cox on the clinical columns, or on what is missing.
    """

    def __init__(
        self, kind: Literal["ridge_cox", "cox_clinical", "cox_missingness"] = "ridge_cox"
    ) -> None:
        super().__init__()
        self.kind = kind

    def check(self, data: TableDataModule, split: Split) -> None:
        require_cohort(self, data, split)
        if self.kind not in plain_baselines(layout_of(data.patients.take(split.train))):
            raise InputError(f"{self.kind} needs clinical columns. Add a `Columns` modality.")

    def train_on(self, data: TableDataModule, session: Session) -> None:
        self.layout = layout_of(data.training)
        self.clinical = clinical_modalities(self.layout)
        self.cox = plain_baselines(self.layout)[self.kind]
        self.cox.fit(data.training)

    def predict(self, patients: Patients) -> Prediction:
        return self.cox.predict(patients)

    def description(self) -> dict[str, Any]:
        return {"layout": self.layout, "clinical": self.clinical}

    def restore(self, description: dict[str, Any], state: dict[str, Tensor]) -> None:
        self.layout, self.clinical = description["layout"], description["clinical"]
        self.cox = plain_baselines(self.layout, self.clinical)[self.kind]
        self.load_state_dict(state)

    def summary(self) -> dict[str, Any]:
        return {"kind": self.kind}
