"""The text tower of an `open_clip` model."""

from pathlib import Path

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
        super().__init__(model.removeprefix("hf-hub:").removeprefix("local-dir:"), max_tokens)

    def _load(self, folder: Path, device: torch.device) -> TextModel:
        return _Loaded(folder, device)


class _Loaded(TextModel):
    def __init__(self, folder: Path, device: torch.device) -> None:
        import open_clip

        name = f"local-dir:{folder}"
        try:
            self.network = open_clip.create_model(name, device=device, require_pretrained=True)
            self.tokenizer = open_clip.get_tokenizer(name)
        except (OSError, ValueError, RuntimeError) as error:
            raise InputError(f"{folder} is not a whole open_clip model: {error}") from error
        self.network.eval()
        self.device = device
        self.limit = self.tokenizer.context_length

    def count_tokens(self, texts: list[str]) -> list[int]:
        # These tokenizers truncate silently. A text was cut if more room changes its tokens.
        tight = self.tokenizer(texts, context_length=self.limit)
        roomy = self.tokenizer(texts, context_length=self.limit + 1)
        return (self.limit + (tight != roomy[:, :-1]).any(1)).tolist()

    def embed(self, texts: list[str]) -> torch.Tensor:
        return self.network.encode_text(self.tokenizer(texts).to(self.device))
