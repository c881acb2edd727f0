"""Each region's part in a patient's risk."""

import numpy as np
import torch
from torch import Tensor

from survbind.models.linear import LinearRisk
from survbind.models.linear_terms import MeanVector
from survbind.models.mranet.features import GRID, ImageFeatures, pool_regions
from survbind.models.mranet.findings import FindingProbe
from survbind.radiology.regions import REGIONS


def linear_activation(
    linear: LinearRisk,
    probe: FindingProbe | None,
    features: ImageFeatures,
    images: np.ndarray,
    boxes: np.ndarray,
) -> np.ndarray:
    """The linear path's class activation map, averaged in each box.

    The path is linear in the mean token, so this is its Grad-CAM. Findings add their own map.
    """
    weights = {
        t.modality: t.scale * t.weights[:, 0] for t in linear.terms if isinstance(t, MeanVector)
    }
    by_region = np.zeros(boxes.shape[:2])
    if "image" not in weights:
        return by_region
    by_token = features.tokens(images, torch.device("cpu")).numpy() @ weights["image"]
    if probe is not None:
        own, by_region = probe.activation(features, images, weights["findings"])
        by_token += own
    activation = torch.from_numpy(by_token).float().view(-1, 1, GRID, GRID)
    return by_region + pool_regions(activation, torch.from_numpy(boxes), 1)[..., 0].numpy()


def grad_cam(log_ratio: Tensor, regions: Tensor) -> np.ndarray:
    """Gradient times activation of each region's feature, at the local embedders' input."""
    (gradient,) = torch.autograd.grad(log_ratio.sum(), regions)
    return (gradient * regions).sum(dim=2)[:, : len(REGIONS)].detach().cpu().numpy()


def regional_risk(activation: np.ndarray, chance_of_event: np.ndarray) -> np.ndarray:
    """The positive activations, scaled so that a patient's worst region has that patient's risk."""
    positive = np.maximum(activation, 0)
    return (
        positive / np.maximum(positive.max(axis=1, keepdims=True), 1e-12) * chance_of_event[:, None]
    )
