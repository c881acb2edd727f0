"""The linear path's contributions, which are exact."""

import numpy as np
import pandas as pd

from survbind.attribution.parts import Parts
from survbind.data.bags import Bags
from survbind.data.patients import Input
from survbind.models.linear_terms import Assay, Bends, MeanVector, Term, Words
from survbind.models.records import RecordEncoder


def add_term(parts: Parts, term: Term, modality: Input, weight: float) -> None:
    """Add a term's contributions, for the one patient in `modality`."""
    weights = weight * term.weights[:, 0]
    if isinstance(term, MeanVector):
        assert isinstance(modality.values, Bags)
        vectors = modality.values.pack().vectors.cpu().numpy()
        parts.linear += (vectors @ (term.scale * weights) - term.centre @ weights) / len(vectors)
        return

    features = term.features(modality)[0]
    each = (features - term.centre) * weights
    if isinstance(term, Words):
        parts.words = pd.Series(each, term.kept)[features > 0]
        # Lacking a word that others have counts too, and belongs to no one section.
        parts.linear += each[features == 0].sum() / len(parts.linear)
    elif isinstance(term, Bends):
        np.add.at(parts.linear, np.tile(term.continuous, 2), each)
    else:
        assert isinstance(term, Assay)
        parts.linear += by_column(term.encoder, each)


def by_column(encoder: RecordEncoder, each: np.ndarray) -> np.ndarray:
    """Sum values for an encoder's outputs into the items of its table."""
    numbers = len(encoder.median)
    column = np.concatenate([np.arange(numbers), numbers + encoder.level_column])
    return np.bincount(column, each[: len(column)], numbers + len(encoder.commonest) + 1)
