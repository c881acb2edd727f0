"""Beam search over many sentences at once, with a key-value cache. One beam is greedy search."""

import torch
from torch import Tensor

from survbind.models.mranet.attention import BeamCache
from survbind.models.mranet.decoder import Decoder


@torch.inference_mode()
def generate(
    decoder: Decoder, features: Tensor, beams: int, max_tokens: int, loops: bool = True
) -> list[list[int]]:
    """For each feature, the sentence with the highest mean log chance of a token.

    A sentence's search ends, and its rows leave the batch, once `beams` candidates have ended.
    Without `loops`, no token follows itself, and no three come twice.
    """
    device, end, count = features.device, decoder.language.end, len(features)
    cache = BeamCache(decoder.language, decoder.start(features), beams)
    tokens = decoder.writable().tokens
    sentence = torch.arange(count, device=device)  # which sentence each group of rows is writing
    written = torch.full((count, 1, 1), end, device=device)  # [group, beam, step]
    scores = torch.zeros(count, 1, device=device)
    parents = torch.zeros(count, 1, dtype=torch.long, device=device)
    ended = torch.zeros(count, dtype=torch.long, device=device)
    best = torch.full((count, 1 + max_tokens), end, device=device)
    best_score = torch.full((count,), -torch.inf, device=device)

    for step in range(1, max_tokens + 1):
        cache.advance(parents)
        last = written[..., -1].flatten()
        states = decoder.language.states(last, torch.full_like(last, step - 1), cache)
        chances = decoder.log_chances(states).unflatten(0, scores.shape)
        if step == 1 or not loops:  # at first, this rules out only an empty sentence
            chances.scatter_(2, torch.searchsorted(tokens, _looping(written)), -torch.inf)
        # Each beam has one way to end, so twice as many candidates hold enough that go on.
        totals = chances.add_(scores[..., None]).flatten(1)
        top, flat = totals.topk(min(2 * beams, totals.shape[1]))
        parents, token = flat // len(tokens), tokens[flat % len(tokens)]
        written = torch.cat([written.take_along_dim(parents[..., None], 1), token[..., None]], 2)

        ending = ((token == end) | (step == max_tokens))[:, :beams]
        score, winner = (top[:, :beams] / step).where(ending, -torch.inf).max(1)
        better = score > best_score[sentence]
        best_score[sentence] = score.where(better, best_score[sentence])
        finished = written.take_along_dim(winner[:, None, None], 1)[:, 0]
        best[sentence, : step + 1] = finished.where(better[:, None], best[sentence, : step + 1])
        ended += ending.sum(1)

        scores, kept = top.masked_fill(token == end, -torch.inf).topk(min(beams, top.shape[1]))
        parents, written = parents.gather(1, kept), written.take_along_dim(kept[..., None], 1)
        if not (going := ended < beams).all():
            if not len(order := cache.keep(going)):
                break
            sentence, written, scores, parents, ended = (
                values[order] for values in (sentence, written, scores, parents, ended)
            )
    return [[id_ for id_ in ids if id_ != end] for ids in best.tolist()]


def _looping(written: Tensor) -> Tensor:
    """The tokens that would repeat the last one, or any three in a row."""
    last = written[..., -1:]
    seen = (written[..., :-2] == written[..., -2:-1]) & (written[..., 1:-1] == last)
    return torch.cat([last, written[..., 2:].where(seen, last)], dim=2)
