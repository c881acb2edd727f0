"""Layers for an ensemble that is trained in one batch. Activations are `[row, member, width]`."""

import torch
from torch import Tensor, nn


class MemberLinear(nn.Module):
    """An independent linear layer for each member. An input with one member serves them all."""

    def __init__(self, members: int, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(members, outputs, inputs).uniform_(-bound, bound))
        self.bias = (
            nn.Parameter(torch.empty(members, outputs).uniform_(-bound, bound)) if bias else None
        )

    def forward(self, values: Tensor, gain: int = 1) -> Tensor:
        """`gain` scales the weights, which are far fewer than the outputs."""
        weight = self.weight if gain == 1 else gain * self.weight
        members, outputs, _ = weight.shape
        if outputs == 1 and self.bias is None:  # far faster than a matrix product of this shape
            if members == 1 and values.dtype == weight.dtype:
                return (values[:, 0] @ weight[0, 0])[:, None, None]
            if values.shape[1] > 1:
                return (values * weight[:, 0]).sum(-1, keepdim=True)
        if values.shape[1] == 1:
            bias = None if self.bias is None else self.bias.flatten()
            joint = nn.functional.linear(values[:, 0], weight.flatten(0, 1), bias)
            return joint.unflatten(1, (members, outputs))
        by_member = values.transpose(0, 1)
        if self.bias is None:
            return torch.bmm(by_member, weight.mT).transpose(0, 1)
        return torch.baddbmm(self.bias[:, None], by_member, weight.mT).transpose(0, 1)


def two_layers(
    members: int, inputs: int, hidden: int, outputs: int, dropout: float
) -> nn.Sequential:
    return nn.Sequential(
        MemberLinear(members, inputs, hidden),
        nn.ReLU(),
        nn.Dropout(dropout),
        MemberLinear(members, hidden, outputs),
    )
