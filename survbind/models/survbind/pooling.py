"""Attention pooling (Ilse et al., 2018), within packed bags and between modalities."""

import torch
from torch import Tensor, nn

from survbind.models.survbind.layers import MemberLinear


class AttentionPooling(nn.Module):
    """`z = sum_j a_j x_j` with `a = softmax_j(w . tanh(V x_j))`. With no `hidden`, the mean."""

    def __init__(self, members: int, width: int, hidden: int | None) -> None:
        super().__init__()
        self.members = members
        self.score = None
        if hidden:
            self.score = nn.Sequential(
                MemberLinear(members, width, hidden, bias=False),
                nn.Sigmoid(),
                MemberLinear(members, hidden, 1, bias=False),
            )

    def forward(
        self, values: Tensor, owner: Tensor, bags: int, usable: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Pool `values[row, member]` into bag `owner[row]`, ignoring those that are not `usable`.

        Gives the pooled `[bag, member, width]`, zero for an empty bag, and each row's attention.
        """
        score = self._scores(values)
        lowest = torch.finfo(score.dtype).min
        if usable is not None:
            score = score.masked_fill(~usable, lowest)

        highest = score.new_full((bags, self.members), lowest)
        highest.scatter_reduce_(0, owner[:, None].expand_as(score), score.detach(), "amax")
        weight = (score - highest.index_select(0, owner)).exp()
        if usable is not None:
            weight = weight * usable
        total = weight.new_zeros(bags, self.members).index_add(0, owner, weight)
        # A bag's highest score has weight 1, so only an empty bag's total is raised.
        attention = weight / total.clamp(min=0.5).index_select(0, owner)

        weighted = attention[..., None] * values
        return weighted.new_zeros(bags, *weighted.shape[1:]).index_add(
            0, owner, weighted
        ), attention

    def one_bag(self, values: Tensor, count: int) -> Tensor:
        """The same for a bag of the first `count` rows, as a product: faster for a long one."""
        attention = self._scores(values)[:count].T.softmax(-1).to(values.dtype)
        attention = nn.functional.pad(attention, (0, len(values) - count))
        if values.shape[1] == 1:
            return (attention @ values[:, 0]).float()
        return torch.bmm(attention[:, None], values.transpose(0, 1))[:, 0].float()

    def _scores(self, values: Tensor) -> Tensor:
        if self.score is None:
            return values.new_zeros(len(values), self.members, dtype=torch.float32)
        # tanh(x) is 2 sigmoid(2x) - 1, a softmax ignores the 1, and a sigmoid is thrice as fast.
        inner, sigmoid, outer = self.score
        return outer(sigmoid(inner(values, gain=2)), gain=2).squeeze(-1).float()
