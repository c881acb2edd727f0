"""Beam search for one study's five sections and for 64 studies', beside transformers' `generate`.

Both have the same pretrained GPT-2, prefixes, precision, whole vocabulary and four beams. The
prefixes are untrained, so few sections end early. In half precision, transformers gets its matrices
in that format and its logits in float32, as survbind does.
"""

import argparse

import torch
import transformers
from timing import DEVICE, best_seconds, matmul_gflops, peak_memory_gb, print_table

from survbind.encoders.weights import model_folder
from survbind.models.mranet.decoder import Decoder
from survbind.models.mranet.describe import studies_at_once
from survbind.models.mranet.language import LanguageModel
from survbind.models.mranet.search import generate
from survbind.precision import fast_dtype
from survbind.radiology.regions import SECTIONS

BEAMS, WIDTH = 4, 256


class Float32Head(torch.nn.Module):
    def __init__(self, embeddings):
        super().__init__()
        self.embeddings = embeddings

    def forward(self, states):
        with torch.autocast(DEVICE.type, enabled=False):
            return states.float() @ self.embeddings.T


def reference_for(decoder, dtype):
    model = transformers.GPT2LMHeadModel.from_pretrained(model_folder(decoder.language.name))
    model.to(DEVICE).eval().lm_head = Float32Head(model.transformer.wte.weight)
    for block in model.transformer.h:
        block.attn.to(dtype)
        block.mlp.to(dtype)
    # The prefix takes the place of one token, but has no position.
    model.transformer.wpe.weight.data = model.transformer.wpe.weight.roll(1, 0)
    end = decoder.language.end

    @torch.inference_mode()
    def write(features, tokens):
        cache = transformers.DynamicCache()
        for layer, prefix in enumerate(decoder.start(features).repeat_interleave(BEAMS, 1)):
            cache.update(*prefix.permute(2, 0, 3, 1, 4), layer)
        start = torch.full((len(features), 2), end, device=DEVICE)
        with torch.autocast(DEVICE.type, dtype, enabled=dtype != torch.float32):
            written = model.generate(
                start,
                attention_mask=torch.ones_like(start),
                past_key_values=cache,
                num_beams=BEAMS,
                early_stopping=True,
                min_new_tokens=1,
                max_new_tokens=tokens,
                pad_token_id=end,
            )
        return [[id_ for id_ in ids if id_ != end] for ids in written.tolist()]

    return write


def timed(write, features, tokens):
    """Seconds and sections, for batches of the size that survbind uses."""
    batches, written = features.split(len(SECTIONS) * studies_at_once(DEVICE)), []

    def run():
        written[:] = [ids for batch in batches for ids in write(batch, tokens)]

    write(batches[0], 2)
    return best_seconds(run, 1 if DEVICE.type == "cpu" and len(batches) > 1 else 3), written


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only check that it runs")
    parser.add_argument("--decoder", default="distilbert/distilgpt2")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    jobs = {1: 32, 64: 32 if DEVICE.type == "cuda" else 10}  # studies: tokens in a section
    jobs = {1: 6, 2: 3} if options.quick else jobs

    results, memory = [], 0.0
    for half in (False, True) if fast_dtype(DEVICE) == torch.bfloat16 else (False,):
        torch.manual_seed(0)
        language = LanguageModel(options.decoder, half)
        decoder = Decoder(language, language.shape(), WIDTH, 1, None).to(DEVICE)

        def ours(features, tokens, decoder=decoder):
            return generate(decoder, features, BEAMS, tokens)

        for studies, tokens in jobs.items():
            features = torch.randn(studies * len(SECTIONS), WIDTH, device=DEVICE)
            results.append((decoder, features, tokens, *timed(ours, features, tokens)))
        memory = peak_memory_gb()

    rows = []
    for decoder, features, tokens, seconds, written in results:
        dtype, config = decoder.language.dtype, decoder.language.network.config
        theirs, expected = timed(reference_for(decoder, dtype), features, tokens)
        same = sum(a == b for a, b in zip(written, expected, strict=True))
        assert dtype != torch.float32 or same >= 0.99 * len(written), "The texts differ."
        passes = sum(1 + BEAMS * min(len(ids), tokens - 1) for ids in written)
        each = 2 * config.n_embd * (12 * config.n_layer * config.n_embd + config.vocab_size)
        job = [len(features) // len(SECTIONS), tokens, str(dtype).removeprefix("torch.")]
        speed = [passes * each / seconds / 1e9, matmul_gflops(dtype)]
        rows.append([*job, theirs, seconds, theirs / seconds, f"{same}/{len(written)}", *speed])

    print(f"{options.decoder} on {DEVICE.type}. survbind's peak memory: {memory:.1f} GB.\n")
    times = ["transformers, seconds", "survbind, seconds", "Ratio", "Same text"]
    print_table(["Studies", "Tokens", "Precision", *times, "GFLOP/s", "Matmul peak"], rows)


if __name__ == "__main__":
    main()
