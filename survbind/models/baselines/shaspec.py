"""ShaSpec (Wang et al., CVPR 2023): shared and specific features of each modality."""

from typing import Any

import torch
from torch import nn

from survbind.data.bags import PackedBags
from survbind.models.baselines.layers import BagEncoder, masked_mean, mlp
from survbind.models.baselines.rival import Risks, Rival
from survbind.models.fitted import module_list


class ShaSpec(Rival):
    """An absent modality is replaced by the mean of the others' shared features.

    Args:
        width: Of the pooled, the shared and the specific features.
        alignment: The weight of the L1 distance between a patient's shared features.
        classification: The weight of telling the modality from its specific features.
        dropout: In the hidden layers.
    """

    def __init__(
        self,
        width: int = 64,
        alignment: float = 0.1,
        classification: float = 0.02,
        dropout: float = 0.25,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if width < 1 or not 0 <= dropout < 1:
            raise ValueError("width must be positive, and dropout at least 0 and below 1")
        self.settings = width, dropout
        self.penalty_weights = {"alignment": alignment, "classification": classification}

    def new_network(self, widths: list[int]) -> nn.Module:
        return ShaSpecNetwork(widths, *self.settings)


class ShaSpecNetwork(nn.Module):
    def __init__(self, inputs: list[int], width: int, dropout: float) -> None:
        super().__init__()
        self.encoders = module_list(BagEncoder(own, width, dropout) for own in inputs)
        self.shared = mlp(width, width, width, dropout)
        self.specific = module_list(mlp(width, width, width, dropout) for _ in inputs)
        self.composition = nn.Linear(2 * width, width)
        self.classifier = nn.Linear(width, len(inputs))
        self.head = mlp(len(inputs) * width, width, 1, dropout)

    def forward(self, inputs: list[PackedBags]) -> Risks:
        present = torch.stack([bags.present for bags in inputs], dim=1)
        pooled = [encode(bags) for encode, bags in zip(self.encoders, inputs, strict=True)]
        shared = self.shared(torch.stack(pooled, dim=1)).float()
        specific = torch.stack([f(own) for f, own in zip(self.specific, pooled, strict=True)], 1)
        composed = shared + self.composition(torch.cat([shared, specific.float()], dim=-1))
        features = torch.where(present[..., None], composed, masked_mean(shared, present)[:, None])

        first, second = torch.triu_indices(len(inputs), len(inputs), 1, device=present.device)
        distance = (shared[:, first] - shared[:, second]).abs().mean(-1)
        log_chances = self.classifier(specific).float().log_softmax(-1)
        penalties = {
            "alignment": masked_mean(distance, present[:, first] & present[:, second]),
            "classification": masked_mean(-log_chances.diagonal(dim1=1, dim2=2), present),
        }
        return Risks(self.head(features.flatten(1)), penalties)
