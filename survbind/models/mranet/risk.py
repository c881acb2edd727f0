"""Survival attention over the image, and the two-stage fusion with the other inputs."""

import torch
from torch import Tensor, nn

from survbind.models.mranet.features import GRID


class SurvivalAttention(nn.Module):
    """Multi-head attention from the mean token to itself and the 49 others, with learned positions.

    There is one query, so it is carried back through the key weights, and the tokens are averaged
    before the value weights. That is exact, and spares projecting every token.
    """

    def __init__(self, channels: int, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.positions = nn.Parameter(torch.randn(1 + GRID**2, channels) / channels**0.5)
        self.query = nn.Linear(channels, width)
        self.key = nn.Linear(channels, width, bias=False)  # a bias would cancel in the softmax
        self.value = nn.Linear(channels, width)
        self.output = nn.Linear(width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = torch.cat([tokens.mean(1, keepdim=True), tokens], dim=1) + self.positions
        query = self.query(tokens[:, 0]).unflatten(1, (self.heads, -1))
        keys, values = (
            layer.weight.unflatten(0, (self.heads, -1)) for layer in (self.key, self.value)
        )
        probes = torch.einsum("bhd,hdc->bhc", query / query.shape[-1] ** 0.5, keys)
        pooled = (probes @ tokens.mT).softmax(-1) @ tokens
        return self.output(
            torch.einsum("bhc,hdc->bhd", pooled, values).flatten(1) + self.value.bias
        )


class Fusion(nn.Module):
    """Image with text, then with clinical values, then an unbounded log hazard ratio.

    A modality that a patient lacks, or that the model does, is a vector of zeros once encoded.
    """

    def __init__(self, inputs: dict[str, int], width: int, dropout: float) -> None:
        super().__init__()
        self.width = width
        self.encoders = nn.ModuleDict(
            {name: survival_encoder(size, width, dropout) for name, size in inputs.items()}
        )
        self.with_text = nn.Linear(2 * width, width)
        self.with_clinical = nn.Linear(2 * width, width)
        self.risk = nn.Linear(width, 1)

    def forward(self, inputs: dict[str, Tensor], present: dict[str, Tensor]) -> Tensor:
        encoded = {
            n: encoder(inputs[n]) * present[n][:, None] for n, encoder in self.encoders.items()
        }
        nothing = torch.zeros_like(next(iter(encoded.values())))
        image, text, clinical = (
            encoded.get(name, nothing) for name in ("image", "text", "clinical")
        )
        fused = self.with_text(torch.cat([image, text], dim=1))
        return self.risk(self.with_clinical(torch.cat([fused, clinical], dim=1)))[:, 0].float()


def survival_encoder(inputs: int, width: int, dropout: float) -> nn.Sequential:
    hidden = [nn.ReLU(), nn.Dropout(dropout)]
    return nn.Sequential(
        nn.Linear(inputs, width), *hidden, nn.Linear(width, width), *hidden, nn.Linear(width, width)
    )
