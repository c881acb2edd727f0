"""The network's contributions: a Shapley value for each modality, shared among its vectors."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from survbind.data.bags import PackedBags, bag_means
from survbind.data.batches import Batch
from survbind.models import SurvBind
from survbind.models.survbind.effects import Coalitions

_STEPS = 24


@dataclass(frozen=True)
class Traced:
    """One patient's one modality, before the network's weight in the blend is applied.

    Args:
        effect: The modality's Shapley value, centred on the training patients.
        gradients: The integrated gradients of that value, for each vector or encoded column.
    """

    effect: float
    gradients: np.ndarray
    attention: np.ndarray
    modality_attention: float


class Tracer:
    """Follows the network's output for one batch back to its inputs."""

    @torch.no_grad()
    def __init__(self, model: SurvBind, batch: Batch) -> None:
        self.model, self.batch, self.output = model.eval(), batch, model(batch)
        effects = self._coalitions(self.output.embeddings).effects().cpu()
        self.effects = effects.mean(dim=1)
        present = self.output.present.cpu().numpy()
        self.centred = model.readout.centred(effects.numpy(), present).mean(axis=1)

    def trace(self, name: str, integrate: bool = True) -> Iterator[tuple[int, Traced]]:
        """Each patient who has the modality, by their position among all patients."""
        modality, bags = list(self.model.layout).index(name), self._bags(name)
        is_table = name in self.model.tables
        start = torch.zeros_like(bags.vectors) if is_table else _own_means(bags)
        each = self._integrate(modality, bags, start) if integrate else torch.zeros_like(start)
        gradients = (each if is_table else each.sum(dim=1)).cpu().double().numpy()
        attention, owner = self._attention(modality, bags), bags.owner.cpu().numpy()
        for patient in np.unique(owner).tolist():
            rows = owner == patient
            traced = Traced(
                self.centred[patient, modality].item(),
                gradients[rows].ravel(),
                attention[rows],
                self.output.attention[patient, modality].mean().item(),
            )
            yield int(self.batch.positions[patient]), traced

    def _bags(self, name: str) -> PackedBags:
        bags = self.model.bags_of(self.batch, name)
        return PackedBags(bags.vectors, bags.owner, bags.present)

    @torch.enable_grad()
    def _integrate(self, modality: int, bags: PackedBags, start: Tensor) -> Tensor:
        """Integrated gradients (Sundararajan et al., 2017), by Gauss-Legendre quadrature."""
        encoder, way = self.model.network.encoders[modality], bags.vectors - start
        total = torch.zeros_like(way)
        for node, weight in zip(*np.polynomial.legendre.leggauss(_STEPS), strict=True):
            vectors = (start + float(1 + node) / 2 * way).requires_grad_()
            embeddings = self.output.embeddings.clone()
            embeddings[:, modality] = encoder(PackedBags(vectors, bags.owner, bags.present))
            effect = self._coalitions(embeddings).once_joined(modality).mean(dim=1)
            total.add_(torch.autograd.grad(effect.sum(), vectors)[0], alpha=weight / 2)
        return total * way

    @torch.no_grad()
    def _attention(self, modality: int, bags: PackedBags) -> np.ndarray:
        encoder, seen = self.model.network.encoders[modality], []
        with encoder.pooling.register_forward_hook(lambda _, __, output: seen.append(output[1])):
            encoder(bags)
        return seen[0].mean(dim=1).cpu().double().numpy()

    def _coalitions(self, embeddings: Tensor) -> Coalitions:
        model = self.model
        return Coalitions(model.network, embeddings, self.output.present, model.readout.level)


def _own_means(bags: PackedBags) -> Tensor:
    """Each vector replaced by its bag's mean: the same bag, with nothing that stands out."""
    return bag_means(bags.vectors, bags.owner, len(bags.present))[bags.owner]
