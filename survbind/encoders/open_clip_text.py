"""The text tower of an `open_clip` model."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from survbind.encoders.text import TextEncoder, TextModel
from survbind.errors import InputError


class OpenClipText(TextEncoder):
    """Any `open_clip` model that is on the hub or in a folder.

    Args:
        model: A hub name, with or without `hf-hub:`, or a folder with `open_clip_config.json`.
        max_tokens: Cut text into pieces of at most this many tokens, if below the model's limit.
    """

    def __init__(
        self, model: str = "timm/vit_base_patch32_clip_224.openai", max_tokens: int | None = None
    ) -> None:
        super().__init__(without_source(model), max_tokens)

    def _load(self, folder: Path, device: torch.device) -> TextModel:
        return _Loaded(folder, device)


def without_source(model: str) -> str:
    return model.removeprefix("hf-hub:").removeprefix("hf_hub:").removeprefix("local-dir:")


def load_network(folder: Path) -> Any:
    """Both towers, in float32. A missing weight is an error."""
    with _loading(folder) as open_clip:
        return open_clip.create_model(f"local-dir:{folder}", require_pretrained=True).eval()


@contextmanager
def _loading(folder: Path) -> Iterator[Any]:
    import open_clip

    try:
        yield open_clip
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"{folder} is not a whole open_clip model: {error}") from error


class _Loaded(TextModel):
    def __init__(self, folder: Path, device: torch.device) -> None:
        self.network = load_network(folder).to(device)
        with _loading(folder) as open_clip:
            self.tokenizer = open_clip.get_tokenizer(f"local-dir:{folder}")
        self.device = device
        self.limit = self.tokenizer.context_length

    def count_tokens(self, texts: list[str]) -> list[int]:
        # These tokenizers truncate silently. A text was cut if more room changes its tokens.
        tight = self.tokenizer(texts, context_length=self.limit)
        roomy = self.tokenizer(texts, context_length=self.limit + 1)
        return (self.limit + (tight != roomy[:, :-1]).any(1)).tolist()

    def embed(self, texts: list[str]) -> torch.Tensor:
        return self.network.encode_text(self.tokenizer(texts).to(self.device))
