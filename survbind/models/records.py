"""Table columns to vectors."""

import numpy as np
import torch

from survbind.data.bags import Bags, PackedBags
from survbind.data.patients import MISSING_CATEGORY, RARE_CATEGORY, Records
from survbind.models.fitted import Fitted, inverse_spread, unfitted
from survbind.privacy import shared_median, varies

_FURTHEST = 5.0  # standard deviations; a typing error should not decide a prediction


class RecordEncoder(Fitted):
    """Standardised numbers, then centred one-hot categories.

    A gap takes the training median or the commonest category, so that it looks like a real value:
    whether a value was recorded often depends on the outcome. Rare categories share one level, and
    a number in which under five patients differ from the rest is always zero.
    """

    def __init__(self) -> None:
        super().__init__()
        self.median, self.centre, self.scale = unfitted(), unfitted(), unfitted()
        self.commonest = unfitted()
        self.level_column, self.level_code, self.level_share = unfitted(), unfitted(), unfitted()

    @property
    def width(self) -> int:
        return max(1, len(self.median) + len(self.level_code))

    def fit(self, records: Records) -> None:
        numbers = records.numbers[records.present].astype(np.float64)
        usable = varies(numbers)
        self.median, self.centre, self.scale = np.zeros((3, len(usable)))
        if usable.any():
            known = numbers[:, usable]
            self.median[usable] = shared_median(known)
            # A far outlier would squeeze all other values together.
            low = np.nanquantile(known, 0.005, axis=0, method="higher")
            high = np.nanquantile(known, 0.995, axis=0, method="lower")
            known = np.where(low < high, np.clip(known, low, high), known)
            self.centre[usable] = np.nanmean(known, axis=0)
            self.scale[usable] = inverse_spread(np.nanstd(known, axis=0), self.centre[usable])

        levels, commonest = [], []
        for column, counts in enumerate(records.levels()):
            named = [code for code in counts if code != RARE_CATEGORY]
            commonest.append(max(named, key=counts.__getitem__, default=MISSING_CATEGORY))
            levels += [(column, code, count) for code, count in counts.items()]
        self.commonest = np.array(commonest, dtype=np.int64)
        self.level_column, self.level_code, count = (
            np.array(levels, dtype=np.int64).reshape(-1, 3).T
        )
        self.level_share = count / np.bincount(self.level_column, count)[self.level_column]

    def encode(self, records: Records) -> np.ndarray:
        """A vector for each patient who has the modality."""
        numbers, categories = records.numbers[records.present], records.categories[records.present]
        numbers = (np.where(np.isnan(numbers), self.median, numbers) - self.centre) * self.scale
        categories = np.where(categories == MISSING_CATEGORY, self.commonest, categories)
        one_hot = categories[:, self.level_column] == self.level_code
        patient, level = np.nonzero(one_hot)
        known = np.zeros(categories.shape, dtype=bool)
        known[patient, self.level_column[level]] = True
        pooled = self.level_column[rare := self.level_code == RARE_CATEGORY]
        one_hot[:, rare], known[:, pooled] = ~known[:, pooled], True
        # With no level for it, a category is the average of the others.
        one_hot = (one_hot - self.level_share) * known[:, self.level_column]
        vectors = np.hstack([np.clip(numbers, -_FURTHEST, _FURTHEST), one_hot], dtype=np.float32)
        return vectors if vectors.shape[1] else np.zeros((len(vectors), 1), dtype=np.float32)

    def pack(self, records: Records) -> PackedBags:
        parts = self.encode(records), np.flatnonzero(records.present), records.present
        vectors, owner, present = map(torch.from_numpy, parts)
        return PackedBags(vectors, owner, present)


def training_vectors(
    values: Bags | Records, encoder: RecordEncoder | None
) -> tuple[np.ndarray, np.ndarray, int]:
    """A sample of a modality's vectors, their centre, and the number of patients who have it."""
    if isinstance(values, Bags):
        return values.sample(), values.centre, values.present.sum()
    assert encoder is not None
    vectors = encoder.encode(values)
    return vectors, vectors.mean(axis=0, dtype=np.float64), len(vectors)
