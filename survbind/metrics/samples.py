"""The patients of each fold, as they are scored and resampled."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from survbind.metrics.bootstrap import patient_numbers, resample
from survbind.survival.kaplan_meier import Sample


def sample_of(rows: pd.DataFrame, weights: np.ndarray | None = None) -> Sample:
    """Whoever is censored at the very end outlived it, so a study of 28 days is scored at 28."""
    time, event = rows["time"].to_numpy(float), rows["event"].to_numpy(bool)
    at_end = ~event & (time == time.max())
    return Sample(np.where(at_end, np.nextafter(time, np.inf), time), event, weights)


def repeats_patients(rows: pd.DataFrame) -> bool:
    """Repeated cross-validation scores a patient in several folds."""
    return "patient_id" in rows and bool(rows["patient_id"].duplicated().any())


def fold_samples(rows: pd.DataFrame, resamples: int) -> Iterator[tuple[str, np.ndarray, Sample]]:
    """Each fold's name, positions and resamples, in chunks. A patient's rows are drawn together."""
    repeated = repeats_patients(rows)
    patients = patient_numbers(rows["patient_id"].tolist() if repeated else None, len(rows))
    for position, (fold, own) in enumerate(sorted(rows.groupby("fold").indices.items())):
        chunks: Iterator[np.ndarray]
        if repeated:
            chunks = (w[patients[own]] for w in resample(patients.max() + 1, resamples, seed=0))
        else:
            chunks = resample(len(own), resamples, seed=position)
        for weights in chunks:
            yield str(fold), np.asarray(own), sample_of(rows.iloc[own], weights)
