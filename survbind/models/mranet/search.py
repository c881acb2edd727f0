"""Beam search over many sentences at once, with a key-value cache. One beam is greedy search."""

import torch
from torch import Tensor

from survbind.models.mranet.decoder import Decoder


@torch.no_grad()
def generate(
    decoder: Decoder, features: Tensor, beams: int, max_tokens: int, loops: bool = True
) -> list[list[int]]:
    """For each feature, the sentence with the highest mean log chance of a token.

    A sentence's search ends, and its rows leave the batch, once `beams` candidates have ended.
    Without `loops`, no token follows itself, and no three come twice.
    """
    device, end, count = features.device, decoder.language.end, len(features)
    tokens, embeddings = decoder.writable(device)
    cache = decoder.start(features)
    sentence = torch.arange(count, device=device)  # which sentence each group of rows is writing
    written = torch.full((count, 1, 1), end, device=device)  # [group, beam, step]
    scores = torch.zeros(count, 1, device=device)
    best: list[tuple[float, list[int]]] = [(-torch.inf, [])] * count
    ended = torch.zeros(count, dtype=torch.long, device=device)

    for step in range(1, max_tokens + 1):
        groups, width = scores.shape
        states = decoder.states(written[..., -1].reshape(-1, 1), cache)[:, 0]
        chances = decoder.log_chances(states, embeddings).unflatten(0, (groups, width))
        if step == 1 or not loops:  # at first, this rules out only an empty sentence
            chances.masked_fill_(_looping(written, tokens), -torch.inf)
        # Each beam has one way to end, so twice as many candidates hold enough that go on.
        top, flat = (
            (scores[..., None] + chances).flatten(1).topk(min(2 * beams, width * len(tokens)))
        )
        parent, token = flat // len(tokens), tokens[flat % len(tokens)]
        group = torch.arange(groups, device=device)[:, None]
        candidates = torch.cat([written[group, parent], token[..., None]], dim=2)

        ending = ((token == end) | (step == max_tokens))[:, :beams]
        owners = sentence[:, None].expand_as(ending)[ending]
        finished = (
            owners.tolist(),
            top[:, :beams][ending].tolist(),
            candidates[:, :beams][ending].tolist(),
        )
        for owner, score, ids in zip(*finished, strict=True):
            best[owner] = max(best[owner], (score / step, [id_ for id_ in ids if id_ != end]))
        ended[sentence] += ending.sum(1)

        going = torch.nonzero(ended[sentence] < beams)
        if not len(going):
            break
        scores, kept = top.masked_fill(token == end, -torch.inf)[going[:, 0]].topk(
            min(beams, top.shape[1])
        )
        written, sentence = candidates[going, kept], sentence[going[:, 0]]
        cache.reorder_cache((going * width + parent[going, kept]).flatten())
    return [ids for _, ids in best]


def _looping(written: Tensor, tokens: Tensor) -> Tensor:
    """Which of the sorted `tokens` would repeat the last one, or any three in a row."""
    last = written[..., -1:]
    seen = (written[..., :-2] == written[..., -2:-1]) & (written[..., 1:-1] == last)
    banned = torch.cat([last, written[..., 2:].where(seen, last)], dim=2)
    mask = written.new_zeros(*written.shape[:2], len(tokens), dtype=torch.bool)
    return mask.scatter_(2, torch.searchsorted(tokens, banned), True)
