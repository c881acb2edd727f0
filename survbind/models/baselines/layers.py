"""Layers and masks that several rivals use."""

import torch
from torch import Tensor, nn

from survbind.data.bags import PackedBags
from survbind.models.survbind.pooling import AttentionPooling


class BagEncoder(nn.Module):
    """A ReLU layer on each vector, attention pooling, and a linear layer."""

    def __init__(self, inputs: int, width: int, dropout: float) -> None:
        super().__init__()
        self.instances = nn.Linear(inputs, width)
        self.pooling = AttentionPooling(1, width, max(1, width // 2))
        self.projection = nn.Sequential(nn.Dropout(dropout), nn.Linear(width, width))

    def forward(self, bags: PackedBags) -> Tensor:
        return self.projection(pool(self.pooling, self.instances(bags.vectors).relu(), bags))


def pool(pooling: AttentionPooling, values: Tensor, bags: PackedBags) -> Tensor:
    """From a row of `values` for each vector to one for each patient, zero for an empty bag."""
    return pooling(values[:, None], bags.owner, len(bags.present))[0][:, 0]


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of `values[patient, item, ...]` over the items in `mask`, or zero, in float32."""
    mask = mask.reshape(*mask.shape, *[1] * (values.ndim - 2))
    return (values.float() * mask).sum(1) / mask.sum(1).clamp(min=1)


def keep_some(present: Tensor, dropout: float) -> Tensor:
    """Drop each present modality by chance, but for one. With a chance of 1, that one is left."""
    draw = (1 + torch.rand(present.shape, device=present.device)) * present
    highest = nn.functional.one_hot(draw.argmax(dim=1), present.shape[1]).bool()
    return present & ((draw > 1 + dropout) | highest)


def mlp(inputs: int, hidden: int, outputs: int, dropout: float) -> nn.Sequential:
    layers = nn.Linear(inputs, hidden), nn.ReLU(), nn.Dropout(dropout), nn.Linear(hidden, outputs)
    return nn.Sequential(*layers)
