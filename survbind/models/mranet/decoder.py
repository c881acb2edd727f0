"""A frozen GPT-2 that writes a sentence from a feature, by pseudo self-attention."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from survbind.encoders.weights import fingerprint, model_folder
from survbind.errors import InputError

_TOKENS_PER_PASS = 256


class LanguageModel:
    """The frozen model and its tokenizer. It is no `nn.Module`, so it is never trained or saved."""

    def __init__(self, name: str) -> None:
        self.name = name

    def key(self) -> str:
        return fingerprint(model_folder(self.name))

    @cached_property
    def tokenizer(self) -> Any:
        from survbind.encoders.transformers_text import load_tokenizer

        return load_tokenizer(model_folder(self.name))

    @cached_property
    def network(self) -> Any:
        from survbind.encoders.transformers_text import load_network

        network = load_network(model_folder(self.name)).requires_grad_(False)
        if network.config.model_type != "gpt2":
            raise InputError(f"The decoder '{self.name}' is not a GPT-2 model. Name one that is.")
        return network

    @property
    def end(self) -> int:
        """The token that starts and ends a sentence."""
        return self.tokenizer.eos_token_id

    def shape(self) -> dict[str, int]:
        config = self.network.config
        return {"layers": config.n_layer, "heads": config.n_head, "width": config.n_embd}

    def encode(self, texts: list[str], limit: int) -> list[list[int]]:
        """Each text's tokens, closed by the end token unless they had to be cut."""
        encoded = self.tokenizer(
            [f" {text}" for text in texts], add_special_tokens=False, verbose=False
        )
        return [[*ids, self.end][:limit] for ids in encoded["input_ids"]]


class Decoder(nn.Module):
    """Gives each layer more keys and values, projected from the feature: a prefix in its cache.

    Args:
        vocabulary: The tokens that may be written, whose logits get a trained correction. None
            leaves the language model's own head as it is.
    """

    def __init__(
        self,
        language: LanguageModel,
        shape: dict[str, int],
        inputs: int,
        slots: int,
        vocabulary: list[int] | None,
    ) -> None:
        super().__init__()
        self.language = language
        self.prefix_shape = (
            shape["layers"],
            2,
            shape["heads"],
            slots,
            shape["width"] // shape["heads"],
        )
        self.prefix = nn.Linear(inputs, int(np.prod(self.prefix_shape)))
        self.vocabulary = vocabulary
        self.correction = None
        if vocabulary is not None:
            self.correction = nn.Linear(shape["width"], len(vocabulary))
            nn.init.zeros_(self.correction.weight)
            nn.init.zeros_(self.correction.bias)

    def start(self, features: Tensor) -> Any:
        """A cache that holds each feature's prefix."""
        from transformers import DynamicCache

        cache = DynamicCache()
        for layer, pair in enumerate(
            self.prefix(features).unflatten(1, self.prefix_shape).unbind(1)
        ):
            cache.update(pair[:, 0], pair[:, 1], layer)
        return cache

    def states(self, tokens: Tensor, cache: Any) -> Tensor:
        """The hidden states of `tokens`, which follow what the cache holds and are added to it."""
        written = cache.get_seq_length() - self.prefix_shape[3]
        positions = written + torch.arange(tokens.shape[1], device=tokens.device)[None]
        network = self.language.network
        if network.device != tokens.device:
            network.to(tokens.device)
        return network(tokens, cache, position_ids=positions).last_hidden_state

    def writable(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """The token of each logit, and its embedding."""
        embeddings = self.language.network.wte.weight.to(device)
        if self.vocabulary is None:
            return torch.arange(len(embeddings), device=device), embeddings
        tokens = torch.tensor(self.vocabulary, device=device)
        return tokens, embeddings[tokens]

    def log_chances(self, states: Tensor, embeddings: Tensor) -> Tensor:
        # GPT-2's logits are all near -100, which half precision cannot tell apart.
        with torch.autocast(states.device.type, enabled=False):
            logits = states.float() @ embeddings.T
            if self.correction is not None:
                # A few of its features are huge, and would drown out the rest.
                logits = logits + self.correction(states.float().tanh())
            return logits.log_softmax(-1)

    def forward(self, features: Tensor, sentences: list[list[int]]) -> Tensor:
        """Each sentence's summed cross-entropy. Sentences of like length share a pass."""
        device, end = features.device, self.language.end
        tokens, embeddings = self.writable(device)
        logit_of = torch.full((self.language.network.config.vocab_size,), -1, device=device)
        logit_of[tokens] = torch.arange(len(tokens), device=device)
        budget = _TOKENS_PER_PASS * (1 if device.type == "cpu" else 32)

        losses = features.new_zeros(len(sentences), dtype=torch.float32)
        for rows in _by_length([len(sentence) for sentence in sentences], budget):
            padded = nn.utils.rnn.pad_sequence(
                [torch.tensor([end, *sentences[r]]) for r in rows], True, -1
            )
            padded = padded.to(device)
            targets = logit_of[padded[:, 1:]].masked_fill(padded[:, 1:] < 0, -1)
            # Padding is on the right, where causal attention never looks.
            states = self.states(padded[:, :-1].clamp(min=0), self.start(features[rows]))
            owner, step = torch.nonzero(targets >= 0, as_tuple=True)
            chances = self.log_chances(states[owner, step], embeddings)
            each = nn.functional.nll_loss(chances, targets[owner, step], reduction="none")
            losses = losses.index_add(0, torch.tensor(rows, device=device)[owner], each)
        return losses


def _by_length(lengths: list[int], budget: int) -> list[list[int]]:
    """Groups of rows, longest first. One ends when it is full, or needs much padding."""
    groups: list[list[int]] = []
    for row in sorted(range(len(lengths)), key=lambda row: -lengths[row]):
        longest = lengths[groups[-1][0]] if groups else 0
        filled = longest * len(groups[-1]) if groups else budget
        if filled >= budget or (filled >= budget // 4 and lengths[row] < 0.75 * longest):
            groups.append([])
        groups[-1].append(row)
    return groups
