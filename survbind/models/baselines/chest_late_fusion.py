"""Late fusion: a risk from each modality alone, then a Cox model of those risks."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from survbind.cautions import caution
from survbind.data.base import TableDataModule
from survbind.data.patients import Patients
from survbind.data.splits import Split, assign_folds
from survbind.encoders import ResNet, TextEncoder
from survbind.models.baselines.chest_inputs import ChestInputs, ChestModality
from survbind.models.baselines.chest_learners import (
    CoxLearner,
    ForestLearner,
    Learner,
    NetworkLearner,
)
from survbind.models.fitted import Fitted, inverse_spread, module_list, unfitted
from survbind.models.layout import layout_of
from survbind.models.mranet.network import MRANetwork
from survbind.models.mranet.settings import Settings
from survbind.models.mranet.staged import studies_seen
from survbind.models.prediction import BaselineHazard, Prediction
from survbind.models.trainable import Session, TrainableModel
from survbind.privacy import FEWEST_PATIENTS
from survbind.survival.cox import CoxRegression

_LEARNERS: dict[str, type[Learner]] = {
    "forest": ForestLearner,
    "cph": CoxLearner,
    "mlp": NetworkLearner,
}
_FOLDS = 5
_FEWEST = _FOLDS * FEWEST_PATIENTS  # so that no two learners differ by only a few patients


class _SecondStage(Fitted):
    def __init__(self) -> None:
        super().__init__()
        self.centres = unfitted()  # of each learner's risks: [modality, fold]
        self.weights = unfitted()


class LateFusion(TrainableModel):
    """Each modality has five learners, each without a fifth of the training patients.

    The Cox model is fitted to risks from learners that did not see the patient. A modality that a
    patient lacks gives the mean risk. `report` is the true report, in prediction as in training.

    Args:
        learner: A random survival `forest`, Cox regression (`cph`) or an `mlp`.
        modalities: Any of `image`, `report` and `clinical`. The default is all.
        backbone: The frozen image encoder. The default is ImageNet's ResNet-50.
        text_encoder: The frozen encoder of report sections. The default is MiniLM.
    """

    def __init__(
        self,
        learner: Literal["forest", "cph", "mlp"] = "cph",
        modalities: list[ChestModality] | None = None,
        backbone: ResNet | None = None,
        text_encoder: TextEncoder | None = None,
    ) -> None:
        super().__init__()
        self.learner = learner
        self.inputs = ChestInputs(modalities, text_encoder)
        self.network = MRANetwork(Settings(backbone or ResNet()))
        self.second, self.baseline = _SecondStage(), BaselineHazard()

    def configure_data(self, data: TableDataModule) -> None:
        self.inputs.configure_data(data)

    def check(self, data: TableDataModule, split: Split) -> None:
        self.inputs.learnable(*studies_seen(data, split), _FEWEST)

    def train_on(self, data: TableDataModule, session: Session) -> None:
        studies, trains = studies_seen(data, data.current)
        names = self.inputs.learnable(studies, trains, _FEWEST)
        for name in sorted(set(self.inputs.modalities) - set(names)):
            caution(f"Too few training patients or events have '{name}': it is not used.")
        trains, studies = trains[studies.has_outcome], studies.where(studies.has_outcome)
        studies = self.inputs(studies, names, session.device)
        self.network.to(session.device).look_together(studies)
        patients = self.network.pooled(studies)
        self.layout = layout_of(patients.take(np.flatnonzero(trains)))

        # Seeded here, since loading an encoder draws random numbers only if the store is cold.
        torch.manual_seed(torch.initial_seed())
        self._create_learners()
        self.second.centres = np.zeros((len(self.layout), _FOLDS))
        unseen = np.stack([self._fit(m, patients, trains) for m in range(len(self.layout))])
        risks = (self._risks(patients) * unseen).sum(axis=2) / unseen.sum(axis=2)

        scale = inverse_spread(risks.std(axis=1), risks.mean(axis=1))
        regression = CoxRegression(risks.T * scale, patients.time, patients.event)
        self.second.weights = scale * regression.fit(np.ones(len(scale)))
        log_ratio = (self.second.weights @ risks)[:, None]
        self.baseline.fit(patients.time, patients.event, log_ratio)

    def predict(self, patients: Patients) -> Prediction:
        log_ratio = self.second.weights @ self._risks(self.for_baselines(patients)).mean(axis=2)
        return self.baseline.predict(log_ratio[:, None])

    def for_baselines(self, patients: Patients) -> Patients:
        return self.network.pooled(self.inputs(patients, list(self.layout), self.network.device))

    def summary(self) -> dict[str, Any]:
        weights = zip(self.layout, self.second.weights.tolist(), strict=True)
        return {f"{name}_weight": weight for name, weight in weights}

    def description(self) -> dict[str, Any]:
        backbone = self.network.backbone_key
        return {"layout": self.layout, "backbone": backbone, "report": self.inputs.schema}

    def restore(self, description: dict[str, Any], state: dict[str, Tensor]) -> None:
        self.layout, self.inputs.schema = description["layout"], description["report"]
        self.network.backbone_key = description["backbone"]
        self._create_learners()
        self.load_state_dict(state)

    def _create_learners(self) -> None:
        learner, entries = _LEARNERS[self.learner], self.layout.items()
        self.learners = module_list(learner(*entry) for entry in entries for _ in range(_FOLDS))

    def _learners_of(self, modality: int) -> Sequence[Learner]:
        return self.learners[modality * _FOLDS : (modality + 1) * _FOLDS]

    def _fit(self, modality: int, patients: Patients, trains: np.ndarray) -> np.ndarray:
        """Fit a modality's learners. Gives whether each (column) is new to each patient (row)."""
        unseen = np.ones((len(patients), _FOLDS), dtype=bool)
        has = np.flatnonzero(patients.available[list(self.layout)[modality]])
        own, rows = patients.take(has), np.flatnonzero(trains[has])
        folds = assign_folds(own.event[rows], _FOLDS, torch.initial_seed())
        for fold, learner in enumerate(self._learners_of(modality)):
            counted = rows[folds != fold]
            unseen[has[counted], fold] = False
            learner.fit(own, counted)
            self.second.centres[modality, fold] = learner(own.take(counted)).mean()
        return unseen

    def _risks(self, patients: Patients) -> np.ndarray:
        """`[modality, patient, fold]`, centred."""
        risks = np.zeros((len(self.layout), len(patients), _FOLDS))
        for modality, name in enumerate(self.layout):
            if len(rows := np.flatnonzero(patients.available[name])):
                own = [learner(patients.take(rows)) for learner in self._learners_of(modality)]
                risks[modality, rows] = np.stack(own, axis=1) - self.second.centres[modality]
        return risks
