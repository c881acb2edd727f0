"""Pseudo self-attention: a token sees its sentence's prefix, and the tokens up to itself.

A prefix is `[layer, sentence, slot, key or value, head, feature]`.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from survbind.models.mranet.language import LanguageModel

_FIRST_STEPS = 16


class PackedAttention:
    """For whole sentences laid end to end. Short ones share a row, masked from one another."""

    def __init__(self, language: LanguageModel, prefix: Tensor, lengths: list[int]) -> None:
        count, slots = prefix.shape[1:3]
        self.language = language
        self.prefixes = prefix.flatten(1, 2).unbind()

        owner = np.repeat(np.arange(count), lengths)
        position = np.concatenate([np.arange(length) for length in lengths])
        key_owner = np.concatenate([np.repeat(np.arange(count), slots), owner])
        key_position = np.concatenate([np.zeros(count * slots, dtype=int), position])
        row = _rows(np.array(lengths) + slots)
        queries, _, places = _lay_out(row[owner])
        keys, real, _ = _lay_out(row[key_owner])
        visible = (
            (owner[queries][:, :, None] == key_owner[keys][:, None])
            & (position[queries][:, :, None] >= key_position[keys][:, None])
            & real[:, None]
        )
        self.positions, self.queries, self.keys, self.places, self.visible = (
            torch.from_numpy(array).to(prefix.device, non_blocking=True)
            for array in (position, queries, keys, places, visible[:, None])
        )

    def __call__(self, layer: int, projected: Tensor) -> Tensor:
        queries, pairs = projected.split([1, 2], dim=1)
        keys, values = _gather(torch.cat([self.prefixes[layer], pairs]), self.keys)
        attended = scaled_dot_product_attention(
            _gather(queries, self.queries)[0],
            keys,
            values,
            attn_mask=self.visible,
            scale=self.language.attention_scale(layer),
        )
        return attended.transpose(1, 2).flatten(0, 1).flatten(1).index_select(0, self.places)


class BeamCache:
    """For one new token of each beam. A sentence's beams share its keys and values, which never
    move when the beams are reordered: a mask gives each beam its own ancestors."""

    def __init__(self, language: LanguageModel, prefix: Tensor, beams: int) -> None:
        self.language = language
        # [layer, key or value, sentence, head, place, feature]
        self.pairs = prefix.permute(0, 3, 1, 4, 2, 5).to(_attention_dtype(language.dtype, prefix))
        self.visible = prefix.new_ones(prefix.shape[1], 1, prefix.shape[2], dtype=torch.bool)
        self._room = _FIRST_STEPS * beams

    def advance(self, parents: Tensor) -> None:
        """Make room for a token of each new beam, which goes on from `parents[sentence, beam]`."""
        (count, beams), used = parents.shape, self.visible.shape[2]
        if used + beams > self.pairs.shape[4]:
            shape = (*self.pairs.shape[:4], 2 * used + self._room, self.pairs.shape[5])
            earlier, self.pairs = self.pairs, self.pairs.new_empty(shape)
            self.pairs[..., :used, :] = earlier[..., :used, :]
        own = torch.eye(beams, dtype=torch.bool, device=parents.device).expand(count, -1, -1)
        inherited = self.visible.take_along_dim(parents[..., None], dim=1)
        self.visible = torch.cat([inherited, own], dim=2)

    def keep(self, going: Tensor) -> Tensor:
        """Drop the other sentences, by moving the last ones into their places. Gives the order."""
        count, used = int(going.sum()), self.visible.shape[2]
        holes, last = (~going[:count]).nonzero()[:, 0], count + going[count:].nonzero()[:, 0]
        self.pairs[:, :, holes, :, :used] = self.pairs[:, :, last, :, :used]
        order = torch.arange(count, device=going.device).index_put((holes,), last)
        self.pairs, self.visible = self.pairs[:, :, :count], self.visible[order]
        return order

    def __call__(self, layer: int, projected: Tensor) -> Tensor:
        count, beams, used = self.visible.shape
        own = projected.unflatten(0, (count, beams)).permute(2, 0, 3, 1, 4)
        pairs = self.pairs[layer, :, :, :, :used]
        pairs[..., -beams:, :] = own[1:]
        attended = scaled_dot_product_attention(
            own[0].to(pairs.dtype),
            pairs[0],
            pairs[1],
            attn_mask=self.visible[:, None],
            scale=self.language.attention_scale(layer),
        )
        return attended.transpose(1, 2).reshape(count * beams, -1)


def _attention_dtype(dtype: torch.dtype, values: Tensor) -> torch.dtype:
    """A CPU multiplies such small matrices faster in float32."""
    return torch.float32 if values.is_cpu else dtype


def _gather(values: Tensor, index: Tensor) -> tuple[Tensor, ...]:
    """Each part of `values[token, part, head, feature]`, as `[row, head, place, feature]`."""
    values = values.to(_attention_dtype(values.dtype, values))
    rows = values.index_select(0, index.flatten()).unflatten(0, index.shape)
    return tuple(part.transpose(1, 2) for part in rows.unbind(2))


def _rows(sizes: np.ndarray) -> np.ndarray:
    """The row of each item: the first with room, largest item first. A row holds the largest."""
    room, rows = np.full(len(sizes), sizes.max()), np.empty(len(sizes), dtype=int)
    for item in np.argsort(-sizes, kind="stable"):
        rows[item] = np.argmax(room >= sizes[item])
        room[rows[item]] -= sizes[item]
    return rows


def _lay_out(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The item at each `[row, place]`, whether it is no mere filler, and each item's flat place."""
    counts = np.bincount(rows)
    real = np.arange(counts.max()) < counts[:, None]
    order = np.argsort(rows, kind="stable")
    # A row is filled up with its first item, so that no query is left with nothing to see.
    items = np.repeat(order[np.cumsum(counts) - counts], counts.max()).reshape(real.shape)
    items[real] = order
    places = np.empty_like(order)
    places[order] = np.flatnonzero(real)
    return items, real, places
