"""What one modality adds to one patient's log hazard, item by item."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd


@dataclass
class Parts:
    """A bag's items are its vectors. A table's are its columns, and last the row as a whole.

    Args:
        linear: Each item's contribution through the linear path, at that path's weight.
        network: The same through the network.
        attention: The network's attention to each item of a bag.
        modality_attention: The network's attention to the whole modality.
        words: The further linear contribution of each word in a text, by the word's hash.
    """

    linear: np.ndarray
    network: np.ndarray
    attention: np.ndarray
    modality_attention: float = 0.0
    words: pd.Series = field(default_factory=lambda: pd.Series(dtype=float))

    @classmethod
    def zeros(cls, items: int) -> Parts:
        return cls(np.zeros(items), np.zeros(items), np.zeros(items))

    @classmethod
    def mean(cls, parts: Sequence[Parts], models: int) -> Parts:
        """Over an ensemble, in which a model that does not use the modality has no `parts`."""
        return cls(
            np.sum([own.linear for own in parts], axis=0) / models,
            np.sum([own.network for own in parts], axis=0) / models,
            np.mean([own.attention for own in parts], axis=0),
            sum(own.modality_attention for own in parts) / models,
            pd.concat([own.words for own in parts], axis=1).sum(axis=1) / models,
        )
