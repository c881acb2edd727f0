"""How well predicted boxes cover the anatomical regions."""

from collections.abc import Sequence

import numpy as np

from survbind.errors import InputError
from survbind.metrics.bootstrap import (
    RESAMPLES,
    Metrics,
    interval,
    patient_numbers,
    resampled_sums,
    undefined,
)
from survbind.radiology.regions import REGIONS
from survbind.survival.kaplan_meier import divide


def box_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Intersection over union of paired `[..., 4]` corners. NaN where either box is missing."""
    a, b = np.asarray(a, dtype=float), np.asarray(b, dtype=float)
    shared = _area(np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:]))
    union = _area(a[..., :2], a[..., 2:]) + _area(b[..., :2], b[..., 2:]) - shared
    return np.where(np.isnan(union), np.nan, divide(shared, union, otherwise=0))


def score_boxes(
    predicted: np.ndarray,
    true: np.ndarray,
    patients: Sequence[str] | None = None,
    resamples: int = RESAMPLES,
) -> Metrics:
    """The mean IoU of each region that has a true box, and `iou`, the mean of those means.

    Boxes are `[images, 29, 4]`. A NaN truth is skipped, and a NaN prediction scores 0.
    """
    predicted, true = np.asarray(predicted, dtype=float), np.asarray(true, dtype=float)
    if predicted.shape != true.shape or true.shape[1:] != (len(REGIONS), 4):
        raise InputError(
            f"The predicted boxes have the shape {predicted.shape}, and the true ones "
            f"{true.shape}. Give both as [images, {len(REGIONS)}, 4], with NaN for a missing box."
        )
    known = np.isfinite(true).all(axis=-1)
    images, regions = known.any(axis=1), known.any(axis=0)
    owners = patient_numbers(patients, len(true))[images]
    if not known.any():
        return {"iou": undefined("no image has a true box")}

    overlap = np.nan_to_num(box_iou(predicted, true))
    totals, counts = (
        resampled_sums(values[images][:, regions], owners, resamples) for values in (overlap, known)
    )
    means = divide(totals, counts)
    # A resample may miss a rare region altogether.
    metrics = {"iou": interval(np.nanmean(means, axis=1))}
    for region, draws in zip(np.array(REGIONS)[regions], means.T, strict=True):
        metrics[f"iou_{region.replace(' ', '_')}"] = interval(draws)
    return metrics


def _area(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.maximum(high - low, 0).prod(axis=-1)
