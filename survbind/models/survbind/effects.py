"""Each modality's part in the network's output, found by withholding modalities at the fusion."""

import torch
from torch import Tensor

from survbind.models.survbind.network import SurvBindNetwork


class Coalitions:
    """Shapley values of modalities, `[patient, member]`, which sum to the output less `level`.

    Modalities join in each rotation of their order, forwards and backwards. For up to three those
    are all the orders, and for more the cost grows as the square of their number.

    Args:
        embeddings: `[patient, modality, member, width]`, so that no bag is pooled again.
        level: Each member's output for the average patient, which is that of no modality at all.
    """

    def __init__(
        self, network: SurvBindNetwork, embeddings: Tensor, present: Tensor, level: Tensor
    ) -> None:
        self.network, self.embeddings, self.present = network, embeddings, present
        self.level = level.to(embeddings)
        self._known: dict[frozenset[int], Tensor] = {}

    def effects(self) -> Tensor:
        """`[patient, member, modality]`."""
        each = [self.once_joined(m) - self._before(m) for m in range(self.present.shape[1])]
        return torch.stack(each, dim=-1)

    def once_joined(self, modality: int) -> Tensor:
        """The mean output just after a modality joins: all of its effect that depends on it."""
        return torch.stack([self._output(s | {modality}) for s in self._earlier(modality)]).mean(0)

    def _before(self, modality: int) -> Tensor:
        return torch.stack([self._output(others) for others in self._earlier(modality)]).mean(0)

    def _earlier(self, modality: int) -> list[frozenset[int]]:
        count = self.present.shape[1]
        return [
            frozenset((modality + way * step) % count for step in range(1, 1 + size))
            for way in (1, -1)
            for size in range(count)
        ]

    def _output(self, joined: frozenset[int]) -> Tensor:
        """The log hazard, as the mean over the intervals, from these modalities alone."""
        if joined not in self._known:
            _, modalities, members, _ = self.embeddings.shape
            usable = self.present & self.present.new_tensor(
                [m in joined for m in range(modalities)]
            )
            each = usable[..., None].expand(-1, -1, members)
            hazard = self.network.fuse(self.embeddings, each)[0].mean(-1)
            self._known[joined] = torch.where(usable.any(1, keepdim=True), hazard, self.level)
        return self._known[joined]
