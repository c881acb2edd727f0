"""HGCN (Hou et al., TMI 2023): a graph for each modality, and a masked autoencoder between them."""

from typing import Any

import torch
from torch import Tensor, nn

from survbind.data.bags import PackedBags
from survbind.models.baselines.graph import GraphSage
from survbind.models.baselines.layers import keep_some, masked_mean, mlp, pool
from survbind.models.baselines.rival import Risks, Rival
from survbind.models.fitted import module_list
from survbind.models.survbind.pooling import AttentionPooling

_HEADS = 4


class HGCN(Rival):
    """Each modality's graph is pooled to a token, and the tokens rebuild those that are absent.

    Args:
        width: Of the nodes and tokens, a multiple of 4. The cost grows faster than it does.
        reconstruction: The weight of the squared error of the hidden tokens.
        dropout: In the mixer and the heads.
        learning_rate: Of AdamW.
    """

    def __init__(
        self,
        width: int = 512,
        reconstruction: float = 5.0,
        dropout: float = 0.25,
        learning_rate: float = 5e-4,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        if width < 1 or width % _HEADS or not 0 <= dropout < 1:
            raise ValueError("width must be a multiple of 4, and dropout at least 0 and below 1")
        self.settings = width, dropout
        self.penalty_weights = {"reconstruction": reconstruction}

    def new_network(self, widths: list[int]) -> nn.Module:
        return HGCNNetwork(widths, *self.settings)


class HGCNNetwork(nn.Module):
    def __init__(self, inputs: list[int], width: int, dropout: float) -> None:
        super().__init__()
        self.branches = module_list(Branch(own, width, dropout) for own in inputs)
        self.autoencoder = MaskedAutoencoder(len(inputs), width)
        self.mixer = MixerBlock(len(inputs), width, dropout)

    def forward(self, inputs: list[PackedBags]) -> Risks:
        present = torch.stack([bags.present for bags in inputs], dim=1)
        branches = list(zip(self.branches, inputs, strict=True))
        nodes, pooled = zip(*(branch.encode(bags) for branch, bags in branches), strict=True)
        tokens = torch.stack(pooled, dim=1)

        visible = keep_some(present, 1) if self.training else present
        rebuilt = self.autoencoder(tokens, visible)
        # A target that could move would shrink to a constant, which is easy to rebuild.
        error = (rebuilt.float() - tokens.detach()).square().mean(-1)
        mixed = self.mixer(torch.where(visible[..., None], tokens, rebuilt))
        risks = [
            branch(bags, own, token)
            for (branch, bags), own, token in zip(branches, nodes, mixed.unbind(1), strict=True)
        ]
        return Risks(
            torch.cat(risks, 1), {"reconstruction": masked_mean(error, present & ~visible)}
        )


class Branch(nn.Module):
    """One modality: its nodes and token, and its risk once the mixed token has been added back."""

    def __init__(self, inputs: int, width: int, dropout: float) -> None:
        super().__init__()
        self.nodes = nn.Sequential(GraphSage(inputs, width), nn.ReLU(True), nn.LayerNorm(width))
        self.first, self.second = (AttentionPooling(1, width, width // 4) for _ in range(2))
        self.head = nn.Sequential(nn.LayerNorm(width), mlp(width, width // 4, 1, dropout))

    def encode(self, bags: PackedBags) -> tuple[Tensor, Tensor]:
        nodes = self.nodes(bags)
        return nodes, pool(self.first, nodes, bags)

    def forward(self, bags: PackedBags, nodes: Tensor, token: Tensor) -> Tensor:
        pooled = pool(self.second, nodes + token.index_select(0, bags.owner), bags)
        # An absent modality has no node but its rebuilt token.
        return self.head(torch.where(bags.present[:, None], pooled, token))


class MaskedAutoencoder(nn.Module):
    """Rebuilds every token, `[patient, modality, width]`, from the visible ones alone."""

    def __init__(self, modalities: int, width: int) -> None:
        super().__init__()
        self.position = nn.Parameter(0.02 * torch.randn(modalities, width))
        self.mask = nn.Parameter(0.02 * torch.randn(width))
        self.encoder, self.decoder = TransformerBlock(width), TransformerBlock(width)
        self.output = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))

    def forward(self, tokens: Tensor, visible: Tensor) -> Tensor:
        encoded = self.encoder(tokens + self.position, visible)
        filled = torch.where(visible[..., None], encoded, self.mask) + self.position
        return self.output(self.decoder(filled, torch.ones_like(visible)))


class TransformerBlock(nn.Module):
    """PyTorch's own fails on a batch of no patients, which a process under DDP can get."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.feed = nn.Sequential(nn.LayerNorm(width), mlp(width, width, width, 0))

    def forward(self, tokens: Tensor, visible: Tensor) -> Tensor:
        size = tokens.shape[-1] // _HEADS
        query, key, value = self.project(tokens).unflatten(-1, (3, _HEADS, size)).unbind(2)
        score = torch.einsum("pqhd,pkhd->phqk", query, key).float() / size**0.5
        score = score.masked_fill(~visible[:, None, None], torch.finfo(score.dtype).min)
        attended = torch.einsum("phqk,pkhd->pqhd", score.softmax(-1).to(value.dtype), value)
        tokens = tokens + self.merge(attended.flatten(2))
        return tokens + self.feed(tokens)


class MixerBlock(nn.Module):
    """An MLP across the modalities, then one across the features."""

    def __init__(self, modalities: int, width: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.across = mlp(modalities, modalities, modalities, dropout)
        self.within = nn.Sequential(nn.LayerNorm(width), mlp(width, width, width, dropout))

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.across(self.norm(tokens).mT).mT
        return tokens + self.within(tokens)
