"""The terms of the linear model: each turns one modality into a block of centred features."""

import numpy as np
from sklearn.utils.extmath import randomized_svd

from survbind.data.bags import Bags
from survbind.data.patients import Input, Records
from survbind.models.fitted import Fitted, inverse_spread, unfitted
from survbind.models.records import RecordEncoder
from survbind.privacy import FEWEST_PATIENTS

_COMPONENTS = 128
_MOST_WORDS = 8192


class Term(Fitted):
    """`(features - centre) @ weights` for patients who have the modality, and zero for the rest.

    By default the features are many and weak: the weights lie in the span of their principal
    components, under a prior that the term explains a variance of 0.1 in log hazard.
    """

    confidence = 20.0

    def __init__(self, modality: str) -> None:
        super().__init__()
        self.modality = modality
        self.centre, self.weights = unfitted(), unfitted()

    def learn(self, training: Input) -> None:
        """Fit whatever `features` needs."""

    def features(self, modality: Input) -> np.ndarray:
        """A row for each patient who has the modality."""
        raise NotImplementedError

    def typical_penalty(self, columns: int) -> float:
        return 10.0

    def basis(self, centred: np.ndarray) -> np.ndarray:
        """The directions along which weights are fitted, as columns."""
        if not centred.any():
            return np.zeros((centred.shape[1], 0))
        _, strength, axes = randomized_svd(centred, _COMPONENTS, n_iter=3, random_state=0)
        real = strength > 1e-4 * strength[0]
        spread = strength[real] / np.sqrt(len(centred))
        # Between ridge (1) and whitening (0): minor components are shrunk more, but not lost.
        share = spread**0.75
        return axes[real].T * (share / np.linalg.norm(share) / spread)

    def design(self, training: Input) -> tuple[np.ndarray, np.ndarray]:
        """Learn from the training patients, and give their design matrix and its basis."""
        self.learn(training)
        features = self.features(training)
        self.centre = features.mean(axis=0, dtype=np.float64).astype(features.dtype)
        centred = features - self.centre
        basis = self.basis(centred)
        return _for_everyone(centred @ basis, training.present), basis

    def centred(self, modality: Input) -> np.ndarray:
        """Every patient's centred features."""
        return _for_everyone(self.features(modality) - self.centre, modality.present)

    def scores(self, modality: Input) -> np.ndarray:
        return _for_everyone(
            (self.features(modality) - self.centre) @ self.weights, modality.present
        )


class MeanVector(Term):
    """The mean of a bag, standardised."""

    def __init__(self, modality: str) -> None:
        super().__init__(modality)
        self.scale = unfitted()

    def learn(self, training: Input) -> None:
        means = self._means(training)
        self.scale = inverse_spread(means.std(axis=0), means.mean(axis=0))

    def features(self, modality: Input) -> np.ndarray:
        return self._means(modality) * self.scale

    @staticmethod
    def _means(modality: Input) -> np.ndarray:
        assert isinstance(modality.values, Bags)
        return modality.values.means[modality.present].astype(np.float64)


class Words(Term):
    """TF-IDF of hashed words. A word that few patients have, such as a name, is never kept."""

    def __init__(self, modality: str) -> None:
        super().__init__(modality)
        self.kept, self.rarity = unfitted(), unfitted()

    def learn(self, training: Input) -> None:
        assert training.words is not None
        words, patients = np.unique(training.words.indices, return_counts=True)
        commonest = np.argsort(-patients, kind="stable")[:_MOST_WORDS]
        chosen = np.sort(commonest[patients[commonest] >= FEWEST_PATIENTS])
        self.kept = words[chosen]
        self.rarity = (1 + np.log(training.present.sum() / patients[chosen])).astype(np.float32)

    def features(self, modality: Input) -> np.ndarray:
        assert modality.words is not None
        counts = modality.words[np.flatnonzero(modality.present)][:, self.kept].toarray()
        weighted = np.log1p(counts) * self.rarity
        return weighted / np.maximum(np.linalg.norm(weighted, axis=1, keepdims=True), 1e-9)


class Assay(Term):
    """A wide table, such as gene expression."""

    def __init__(self, modality: str) -> None:
        super().__init__(modality)
        self.encoder = RecordEncoder()

    def learn(self, training: Input) -> None:
        assert isinstance(training.values, Records)
        self.encoder.fit(training.values)

    def features(self, modality: Input) -> np.ndarray:
        assert isinstance(modality.values, Records)
        return self.encoder.encode(modality.values)


class Clinical(Assay):
    """A few chosen columns, each with its own weight and almost no penalty."""

    confidence = 2.0

    def typical_penalty(self, columns: int) -> float:
        return max(4.0, columns)

    def basis(self, centred: np.ndarray) -> np.ndarray:
        return np.eye(centred.shape[1])


class Bends(Clinical):
    """Lets the effect of each continuous clinical column bend, half a deviation from its mean."""

    def __init__(self, modality: str) -> None:
        super().__init__(modality)
        self.continuous = unfitted()

    def learn(self, training: Input) -> None:
        super().learn(training)
        numbers = super().features(training)[:, : len(self.encoder.median)]
        self.continuous = np.flatnonzero([len(np.unique(column)) > 10 for column in numbers.T])

    def features(self, modality: Input) -> np.ndarray:
        numbers = super().features(modality)[:, self.continuous]
        return np.hstack([np.abs(numbers - 0.5), np.abs(numbers + 0.5)])

    def typical_penalty(self, columns: int) -> float:
        return 4.0 * max(4, columns)


def _for_everyone(rows: np.ndarray, present: np.ndarray) -> np.ndarray:
    filled = np.zeros((len(present), rows.shape[1]))
    filled[present] = rows
    return filled
