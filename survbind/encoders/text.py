"""What every text encoder shares: cutting to its token limit, and batching by length."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from survbind.encoders.sections import split_to_fit
from survbind.encoders.weights import encoder_key, model_folder


class TextModel(ABC):
    """A loaded tokenizer and network."""

    limit: int

    @abstractmethod
    def count_tokens(self, texts: list[str]) -> list[int]:
        """Each text's tokens, special ones included. A count over `limit` need not be exact."""

    @abstractmethod
    def embed(self, texts: list[str]) -> torch.Tensor:
        """One vector a text, for texts within the limit."""

    def fits(self, texts: list[str]) -> list[bool]:
        return [count <= self.limit for count in self.count_tokens(texts)]

    @torch.inference_mode()
    def encode(self, documents: list[list[str]], batch_tokens: int) -> list[np.ndarray]:
        """A bag for each document, given as its sections: one vector for each piece of text."""
        documents = [split_to_fit(sections, self.fits) for sections in documents]
        distinct = list(dict.fromkeys(piece for pieces in documents for piece in pieces))
        vectors: dict[str, np.ndarray] = {}
        for batch in _batches_by_length(distinct, self.count_tokens(distinct), batch_tokens):
            vectors.update(zip(batch, self.embed(batch).float().cpu().numpy(), strict=True))
        return [np.stack([vectors[piece] for piece in pieces]) for pieces in documents]


class TextEncoder(ABC):
    """A frozen text model, which is loaded only when something has to be encoded.

    Args:
        model: A Hugging Face hub name, or a local folder.
        max_tokens: Cut text into pieces of at most this many tokens, if below the model's limit.
    """

    def __init__(self, model: str, max_tokens: int | None = None) -> None:
        if max_tokens is not None and max_tokens < 8:
            raise ValueError("max_tokens must be at least 8")
        self.model = model
        self.max_tokens = max_tokens

    def key(self) -> str:
        return encoder_key(self)

    def load(self, device: torch.device) -> TextModel:
        loaded = self._load(model_folder(self.model), device)
        loaded.limit = min(loaded.limit, self.max_tokens or loaded.limit)
        return loaded

    @abstractmethod
    def _load(self, folder: Path, device: torch.device) -> TextModel: ...


def _batches_by_length(texts: list[str], lengths: list[int], budget: int) -> Iterator[list[str]]:
    longest_first = sorted(range(len(texts)), key=lengths.__getitem__, reverse=True)
    start = 0
    while start < len(texts):
        size = max(1, budget // lengths[longest_first[start]])
        yield [texts[index] for index in longest_first[start : start + size]]
        start += size
