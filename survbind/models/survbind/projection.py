"""A fixed projection of feature vectors, ahead of the trained layers."""

import numpy as np
import torch
from sklearn.decomposition import PCA
from torch import Tensor, nn

from survbind.privacy import FEWEST_PATIENTS

_MOST_EMPHASIS = 4.0


class PrincipalProjection(nn.Module):
    """Centres vectors and keeps their leading principal components.

    Adam moves every weight at the same pace, so an input's scale sets how fast it is learned.
    Each component's scale is its variance, up to a cap: structure is learned before noise.
    """

    centre: Tensor
    axes: Tensor

    def __init__(self, inputs: int, components: int) -> None:
        super().__init__()
        self.width = min(inputs, components)
        self.register_buffer("centre", torch.zeros(inputs))
        self.register_buffer("axes", torch.zeros(inputs, self.width))

    def fit(self, vectors: np.ndarray, centre: np.ndarray, patients: int) -> np.ndarray:
        """Give the standard deviation of each output that is in use. The others stay zero.

        Args:
            vectors: `[vector, feature]`, from all the training patients who have the modality.
            centre: What is subtracted from each.
            patients: How many those are. There is at most one component for every five.
        """
        if not np.ptp(vectors, axis=0).any():
            return np.empty(0)
        centre = centre.astype(np.float32)
        pca = PCA(min(self.width, patients // FEWEST_PATIENTS), random_state=0).fit(
            vectors - centre
        )
        real = pca.explained_variance_ > 1e-6 * pca.explained_variance_[0]
        variance = pca.explained_variance_[real]
        spread = np.minimum(variance / np.median(variance), _MOST_EMPHASIS)
        spread /= np.sqrt(np.mean(spread**2))
        self.centre.copy_(torch.from_numpy(centre))
        self.axes[:, : real.sum()] = torch.from_numpy(
            pca.components_[real].T * spread / variance**0.5
        )
        return spread

    def forward(self, vectors: Tensor) -> Tensor:
        return (vectors - self.centre) @ self.axes
