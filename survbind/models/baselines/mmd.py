"""MMD (Cui et al., MICCAI 2022): a mean of modalities, modality dropout, and reconstruction."""

from typing import Any

import torch
from torch import nn

from survbind.data.bags import PackedBags
from survbind.models.baselines.layers import BagEncoder, keep_some, masked_mean, mlp
from survbind.models.baselines.rival import Risks, Rival
from survbind.models.fitted import module_list


class MMD(Rival):
    """The mean of the modalities that a patient has, from which each of them is rebuilt.

    Args:
        embedding: The width to which each bag is pooled.
        width: Of the space in which the mean is taken.
        modality_dropout: The chance that training hides a modality. One is always kept.
        reconstruction: The weight of the squared error of the rebuilt embeddings.
        dropout: In the hidden layers.
    """

    def __init__(
        self,
        embedding: int = 32,
        width: int = 128,
        modality_dropout: float = 0.5,
        reconstruction: float = 1.0,
        dropout: float = 0.25,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if min(embedding, width) < 1 or not (0 <= dropout < 1 and 0 <= modality_dropout <= 1):
            raise ValueError("widths must be positive, and each dropout between 0 and 1")
        self.settings = embedding, width, modality_dropout, dropout
        self.penalty_weights = {"reconstruction": reconstruction}

    def new_network(self, widths: list[int]) -> nn.Module:
        return MMDNetwork(widths, *self.settings)


class MMDNetwork(nn.Module):
    def __init__(
        self, inputs: list[int], embedding: int, width: int, modality_dropout: float, dropout: float
    ) -> None:
        super().__init__()
        self.encoders = module_list(BagEncoder(own, embedding, dropout) for own in inputs)
        self.expanders = module_list(mlp(embedding, width, width, dropout) for _ in inputs)
        self.decoders = module_list(mlp(width, width, embedding, 0) for _ in inputs)
        self.head = mlp(width, width, 1, dropout)
        self.modality_dropout = modality_dropout

    def forward(self, inputs: list[PackedBags]) -> Risks:
        present = torch.stack([bags.present for bags in inputs], dim=1)
        embeddings = [encode(bags) for encode, bags in zip(self.encoders, inputs, strict=True)]
        expanded = [expand(own) for expand, own in zip(self.expanders, embeddings, strict=True)]
        kept = keep_some(present, self.modality_dropout) if self.training else present
        fused = masked_mean(torch.stack(expanded, dim=1), kept)

        rebuilt = torch.stack([decode(fused) for decode in self.decoders], dim=1)
        # A target that could move would shrink to a constant, which is easy to rebuild.
        error = (rebuilt.float() - torch.stack(embeddings, dim=1).detach()).square().mean(-1)
        return Risks(self.head(fused), {"reconstruction": masked_mean(error, present)})
