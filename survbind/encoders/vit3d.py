"""SAM-Med3D's image encoder, with the parameter names of its checkpoints.

Eight of its blocks pad the 8³ tokens to 14³ with zeros, and attend to the padding unmasked. The
padding's outputs are discarded. Its 2,232 keys are all the projection's bias, as are its values,
and differ only in their relative position. So they act exactly as one key, whose position term is
the log of the sum of their exponentials, and attention is 512 by 513 in place of 2,744 by 2,744.
"""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

PATCH, GRID, PADDED_GRID = 16, 8, 14
_DEPTH, _GLOBAL_BLOCKS = 12, (2, 5, 8, 11)


class Vit3d(nn.Module):
    """From `[windows, 128, 128, 128]` to `[windows, 8, 8, 8, channels]`. Defaults are ViT-B's."""

    def __init__(self, width: int = 768, heads: int = 12, channels: int = 384) -> None:
        super().__init__()
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv3d(1, width, PATCH, PATCH)})
        self.pos_embed = nn.Parameter(torch.zeros(1, GRID, GRID, GRID, width))
        spans = (GRID if index in _GLOBAL_BLOCKS else PADDED_GRID for index in range(_DEPTH))
        self.blocks = nn.Sequential(*(_Block(width, heads, span) for span in spans))
        self.neck = nn.ModuleList(
            [
                nn.Conv3d(width, channels, 1, bias=False),
                nn.LayerNorm(channels, eps=1e-6),
                nn.Conv3d(channels, channels, 3, padding=1, bias=False),
                nn.LayerNorm(channels, eps=1e-6),
            ]
        )

    def forward(self, windows: Tensor) -> Tensor:
        patches = windows.reshape(-1, *(GRID, PATCH) * 3).permute(0, 1, 3, 5, 2, 4, 6).flatten(4)
        tokens = _as_linear(self.patch_embed["proj"], patches) + self.pos_embed
        tokens = self.blocks(tokens.flatten(1, 3)).view_as(tokens)
        reduce, first_norm, mix, last_norm = self.neck
        tokens = first_norm(_as_linear(reduce, tokens).float())
        return last_norm(mix(tokens.movedim(-1, 1)).movedim(1, -1).float())


def _as_linear(convolution: nn.Module, patches: Tensor) -> Tensor:
    """A convolution whose patches do not overlap is one matrix product, which is faster."""
    assert isinstance(convolution, nn.Conv3d)
    return functional.linear(patches, convolution.weight.flatten(1), convolution.bias)


class _Block(nn.Module):
    def __init__(self, width: int, heads: int, span: int) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width, eps=1e-6)
        self.attn = _Attention(width, heads, span)
        self.norm2 = nn.LayerNorm(width, eps=1e-6)
        self.mlp = nn.Sequential(
            OrderedDict(
                lin1=nn.Linear(width, 4 * width), act=nn.GELU(), lin2=nn.Linear(4 * width, width)
            )
        )

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.attn(self.norm1(tokens))
        return tokens + self.mlp(self.norm2(tokens))


class _Attention(nn.Module):
    def __init__(self, width: int, heads: int, span: int) -> None:
        super().__init__()
        self.heads, self.span = heads, span
        self.qkv = nn.Linear(width, 3 * width)
        self.proj = nn.Linear(width, width)
        self.rel_pos_d = nn.Parameter(torch.zeros(2 * span - 1, width // heads))
        self.rel_pos_h = nn.Parameter(torch.zeros(2 * span - 1, width // heads))
        self.rel_pos_w = nn.Parameter(torch.zeros(2 * span - 1, width // heads))

    def forward(self, tokens: Tensor) -> Tensor:
        count = tokens.shape[1]
        if self.span > GRID:
            tokens = functional.pad(tokens, (0, 0, 0, 1))
        projected = self.qkv(tokens).unflatten(2, (3, self.heads, -1))
        queries, keys, values = projected.permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(
            queries[:, :, :count], keys, values, self._position_terms(queries)
        )
        return self.proj(mixed.transpose(1, 2).flatten(2))

    def _position_terms(self, queries: Tensor) -> Tensor:
        """What is added to the logit of the query at (d, h, w) for the key at (i, j, k).

        It is `q[d,h,w]·D[d-k] + q[d,h,i]·H[h-k] + q[d,h,j]·W[j-k]`, and not the usual term for each
        axis. That is how the original broadcasts its tensors, and so how the weights were trained.
        """
        places = torch.arange(self.span, device=queries.device)
        offsets = places[:, None] - places + self.span - 1
        rows = queries[:, :, : GRID**3].unflatten(2, (GRID,) * 3)
        padding = queries[:, :, -1, None, None, None].expand(
            -1, -1, GRID, GRID, self.span - GRID, -1
        )
        padded = torch.cat([rows, padding], dim=4)
        of_w = torch.einsum("bndhwc,dkc->bndhwk", rows, self.rel_pos_d[offsets[:GRID]])
        of_i = torch.einsum("bndhic,hkc->bndhik", padded, self.rel_pos_h[offsets[:GRID]])
        of_j = torch.einsum("bndhjc,jkc->bndhjk", padded, self.rel_pos_w[offsets])
        of_key = (of_i[..., :GRID, None, :GRID] + of_j[..., None, :GRID, :GRID]).flatten(4)
        terms = of_w[..., :GRID].tile(GRID**2) + of_key[..., None, :]
        if self.span > GRID:
            merged = _padding_term(of_w.float(), of_i.float(), of_j.float())
            terms = torch.cat([terms, merged.to(terms)], dim=-1)
        return terms.flatten(2, 4)


def _padding_term(of_w: Tensor, of_i: Tensor, of_j: Tensor) -> Tensor:
    """The log of the sum of exponentials over the keys at which i, j or k is past the grid."""
    both = torch.stack([of_i, of_j])
    inside = both[..., :GRID, :].logsumexp(-2, keepdim=True)
    outside = both[..., GRID:, :].logsumexp(-2, keepdim=True)
    anywhere = torch.logaddexp(inside, outside)
    either_outside = torch.logaddexp(outside[0] + anywhere[1], inside[0] + outside[1])
    of_k = torch.cat([either_outside[..., :GRID], anywhere.sum(0)[..., GRID:]], dim=-1)
    return (of_w + of_k).logsumexp(-1, keepdim=True)
