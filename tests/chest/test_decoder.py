import itertools

import pytest
import torch
import transformers
from torch.nn.functional import cross_entropy

from survbind.models.mranet.decoder import Decoder
from survbind.models.mranet.language import LanguageModel
from survbind.models.mranet.search import generate


def decoder_of(gpt2, slots=1, vocabulary=None):
    torch.manual_seed(0)
    language = LanguageModel(str(gpt2))
    return Decoder(language, language.shape(), 6, slots, vocabulary)


def transcribed_logits(decoder, feature, tokens):
    """GPT-2 written out, with softmax((Y Wq) [X Uk; Y Wk]') [X Uv; Y Wv] as its attention."""
    network, tokens = decoder.language.network, torch.tensor(tokens)
    states = network.wte(tokens) + network.wpe(torch.arange(len(tokens)))
    prefixes = [
        layer(feature).view(decoder.prefix_shape).permute(1, 2, 0, 3) for layer in decoder.prefix
    ]
    for block, (own_keys, own_values) in zip(network.h, prefixes, strict=True):
        projected = block.attn.c_attn(block.ln_1(states)).view(len(tokens), 3, 2, 16)
        queries, keys, values = projected.permute(1, 2, 0, 3)
        keys, values = torch.cat([own_keys, keys], 1), torch.cat([own_values, values], 1)
        visible = torch.ones(len(tokens), keys.shape[1]).tril(own_keys.shape[1]).bool()
        attention = (queries @ keys.mT / 4).masked_fill(~visible, -torch.inf).softmax(-1)
        states = states + block.attn.c_proj((attention @ values).transpose(0, 1).flatten(1))
        states = states + block.mlp(block.ln_2(states))
    return network.ln_f(states) @ network.wte.weight.T


@pytest.mark.parametrize("slots", [1, 3])
def test_pseudo_self_attention_equals_its_transcription_in_loss_and_gradient(gpt2, slots):
    decoder, features = decoder_of(gpt2, slots), torch.randn(3, 6, requires_grad=True)
    sentences = [[5, 9, 0], [7, 7, 30, 41, 8, 12, 0], [0]]
    ours = decoder(features, sentences)
    expected = torch.stack(
        [
            cross_entropy(
                transcribed_logits(decoder, f, [0, *s[:-1]]), torch.tensor(s), reduction="sum"
            )
            for f, s in zip(features, sentences, strict=True)
        ]
    )
    torch.testing.assert_close(ours, expected, rtol=1e-4, atol=1e-4)
    gradients = (torch.autograd.grad(loss.sum(), features) for loss in (ours, expected))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


def uncached_search(decoder, feature, vocabulary, beams, limit):
    alive, finished = [(0.0, [])], []
    for step in range(1, limit + 1):
        candidates = []
        for score, written in alive:
            chances = transcribed_logits(decoder, feature, [0, *written])[
                -1, vocabulary
            ].log_softmax(0)
            options = zip(chances.tolist(), vocabulary, strict=True)
            candidates += [(score + c, [*written, t]) for c, t in options if t or step > 1]
        candidates.sort(reverse=True)
        finished += [(s / step, w) for s, w in candidates[:beams] if w[-1] == 0 or step == limit]
        if len(finished) >= beams:
            break
        alive = list(itertools.islice((c for c in candidates if c[1][-1]), beams))
    return [token for token in max(finished)[1] if token]


@pytest.mark.parametrize("beams", [1, 3])
@torch.no_grad()
def test_batched_cached_search_equals_uncached_search_of_each_sentence(gpt2, beams):
    vocabulary = list(range(7))
    decoder, features = decoder_of(gpt2, 2, vocabulary), 8 * torch.randn(12, 6)
    expected = [uncached_search(decoder, feature, vocabulary, beams, 8) for feature in features]
    assert generate(decoder, features, beams, 8) == expected
    assert len(set(map(len, expected))) > 1


def test_loops_can_be_ruled_out(gpt2):
    decoder, features = decoder_of(gpt2, 2, [0, 3, 8, 20, 41, 50]), 8 * torch.randn(12, 6)

    def loops(ids):
        triples = list(zip(ids, ids[1:], ids[2:], strict=False))
        return len(set(triples)) < len(triples) or any(a == b for a, b in itertools.pairwise(ids))

    assert any(map(loops, generate(decoder, features, 2, 20)))
    assert not any(map(loops, generate(decoder, features, 2, 20, loops=False)))


@pytest.mark.parametrize("plain_cpu", [False, True])
@torch.no_grad()
def test_the_head_is_the_language_models_own(gpt2, monkeypatch, plain_cpu):
    if plain_cpu:
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    decoder = decoder_of(gpt2)
    head = transformers.GPT2LMHeadModel.from_pretrained(gpt2).lm_head
    states = torch.randn(2, 32)
    ours = decoder.log_chances(states)
    torch.testing.assert_close(ours, head(states).log_softmax(-1))


def test_half_precision_gives_nearly_the_loss_and_gradient_of_float32(gpt2):
    features, results = torch.randn(3, 6, requires_grad=True), []
    for half in (False, True):
        decoder = decoder_of(gpt2, 2, list(range(50)))
        decoder.language.half = half
        with torch.autocast("cpu", torch.bfloat16):
            losses = decoder(features, [[5, 9, 0], [7, 7, 30, 41, 8, 12, 0], [0]])
        assert decoder.language.dtype == (torch.bfloat16 if half else torch.float32)
        assert losses.dtype == torch.float32
        results.append((losses, *torch.autograd.grad(losses.sum(), features)))
    for exact, rounded in zip(*results, strict=True):
        assert 0 < (rounded - exact).norm() < 0.05 * exact.norm()


def test_a_cpu_without_bfloat16_stays_in_float32(gpt2, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    language = LanguageModel(str(gpt2), half=True)
    language.prepare(torch.device("cpu"))
    assert language.dtype == torch.float32
