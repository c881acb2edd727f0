"""The first stage of late fusion: a risk from one modality."""

import copy
import math
from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import nn

from survbind.data.patients import Patients
from survbind.data.splits import assign_folds
from survbind.models.baselines.chest_forest import SurvivalForest
from survbind.models.layout import InputLayout, is_table
from survbind.models.linear import LinearRisk, Terms
from survbind.models.linear_terms import Assay, Clinical, MeanVector
from survbind.models.mranet.risk import survival_encoder
from survbind.survival.likelihoods import cox_loss

_LINEAR_TERMS: Terms = {"features": [MeanVector], "clinical": [Clinical], "assay": [Assay]}
_TREES, _LEAF = 40, 10
_WIDTH, _DROPOUT = 128, 0.3
_EPOCHS, _PATIENCE, _BATCH = 200, 15, 128


class Learner(nn.Module, ABC):
    """Fitted to, and asked about, only patients who have its modality. Higher is worse."""

    def __init__(self, name: str, entry: InputLayout) -> None:
        super().__init__()
        self.name = name

    @abstractmethod
    def fit(self, patients: Patients, counted: np.ndarray) -> None:
        """Learn from the outcomes of the `counted` patients, and standardise on all.

        Means that differed from learner to learner would give away small groups of patients.
        """

    @abstractmethod
    def forward(self, patients: Patients) -> np.ndarray: ...


class CoxLearner(Learner):
    """Ridge Cox regression, with the penalty that the evidence favours."""

    def __init__(self, name: str, entry: InputLayout) -> None:
        super().__init__(name, entry)
        self.linear = LinearRisk({name: entry}, _LINEAR_TERMS)

    def fit(self, patients: Patients, counted: np.ndarray) -> None:
        self.linear.fit(patients, counted=counted)

    def forward(self, patients: Patients) -> np.ndarray:
        return self.linear(patients)[:, 0]


class _VectorLearner(Learner):
    def __init__(self, name: str, entry: InputLayout) -> None:
        super().__init__(name, entry)
        self.term = Assay(name) if is_table(entry) else MeanVector(name)

    def _learn_vectors(self, training: Patients) -> np.ndarray:
        self.term.learn(training.inputs[self.name])
        self.term.centre = self.term.features(training.inputs[self.name]).mean(axis=0)
        return self._vectors(training)

    def _vectors(self, patients: Patients) -> np.ndarray:
        features = self.term.features(patients.inputs[self.name])
        return (features - self.term.centre).astype(np.float32)


class ForestLearner(_VectorLearner):
    """The log of a forest's mortality, which is on the scale of a log hazard ratio."""

    def __init__(self, name: str, entry: InputLayout) -> None:
        super().__init__(name, entry)
        self.forest = SurvivalForest(_TREES, _LEAF)

    def fit(self, patients: Patients, counted: np.ndarray) -> None:
        vectors, training = self._learn_vectors(patients)[counted], patients.take(counted)
        self.forest.fit(vectors, training.time, training.event, np.random.default_rng(_seed()))

    def forward(self, patients: Patients) -> np.ndarray:
        return np.log1p(self.forest(self._vectors(patients)))


class NetworkLearner(_VectorLearner):
    """MRANet's survival encoder under the Cox loss. A fifth of its patients choose the epoch."""

    def __init__(self, name: str, entry: InputLayout) -> None:
        super().__init__(name, entry)
        self.network = nn.Sequential()
        self.register_load_state_dict_pre_hook(_create_as_saved)

    def create(self, inputs: int) -> None:
        self.network = nn.Sequential(
            survival_encoder(inputs, _WIDTH, _DROPOUT), nn.ReLU(), nn.Linear(_WIDTH, 1)
        )

    def fit(self, patients: Patients, counted: np.ndarray) -> None:
        vectors = torch.from_numpy(self._learn_vectors(patients)[counted])
        training = patients.take(counted)
        time, event = torch.from_numpy(training.time), torch.from_numpy(training.event)
        held_out = torch.from_numpy(assign_folds(training.event, 5, _seed()) == 0)
        own = (~held_out).nonzero()[:, 0]
        self.create(vectors.shape[1])
        optimiser = torch.optim.AdamW(self.parameters(), 5e-4, fused=True)

        def loss(rows: torch.Tensor) -> torch.Tensor:
            return cox_loss(self.network(vectors[rows])[:, 0], time[rows], event[rows])

        least, best_epoch, best = math.inf, 0, self.network.state_dict()
        for epoch in range(_EPOCHS):
            self.train()
            for rows in own[torch.randperm(len(own))].tensor_split(math.ceil(len(own) / _BATCH)):
                optimiser.zero_grad()
                loss(rows).backward()
                optimiser.step()
            self.eval()
            if (now := loss(held_out).item()) < least:
                least, best_epoch, best = now, epoch, copy.deepcopy(self.network.state_dict())
            elif epoch - best_epoch >= _PATIENCE:
                break
        self.network.load_state_dict(best)

    @torch.no_grad()
    def forward(self, patients: Patients) -> np.ndarray:
        vectors = torch.from_numpy(self._vectors(patients)).to(next(self.parameters()).device)
        return self.network.eval()(vectors)[:, 0].cpu().double().numpy()


def _create_as_saved(
    learner: NetworkLearner, state: dict[str, torch.Tensor], prefix: str, *_: object
) -> None:
    learner.create(len(state[f"{prefix}term.centre"]))


def _seed() -> int:
    return int(torch.randint(2**31, ()))
