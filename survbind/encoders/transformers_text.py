"""Text encoders from `transformers`: BERT and its kin, and the text tower of a CLIP model."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import torch

from survbind.encoders.text import TextEncoder, TextModel
from survbind.errors import InputError


class TransformersText(TextEncoder):
    """Any `transformers` text model, such as BioLinkBERT, or a CLIP-style one, such as PLIP.

    Args:
        model: A Hugging Face hub name, or a local folder.
        max_tokens: Cut text into pieces of at most this many tokens, if below the model's limit.
        pooling: The masked mean of the token states, or the first token's. CLIP-style models
            always use their own projected embedding.
    """

    def __init__(
        self,
        model: str = "sentence-transformers/all-MiniLM-L6-v2",
        max_tokens: int | None = None,
        pooling: Literal["mean", "first"] = "mean",
    ) -> None:
        super().__init__(model, max_tokens)
        self.pooling = pooling

    def _load(self, folder: Path, device: torch.device) -> TextModel:
        return _Loaded(folder, device, self.pooling)


def load_tokenizer(folder: Path) -> Any:
    with loading(folder) as transformers:
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder, trust_remote_code=False, padding_side="right"
        )
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise InputError(f"{folder} has no vocabulary. Copy the tokenizer's files into it too.")
    return tokenizer


def load_network(folder: Path) -> Any:
    """The model without any head, in float32. A missing weight is an error."""
    with loading(folder) as transformers:
        network, report = transformers.AutoModel.from_pretrained(
            folder, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
    if missing := sorted(k for k in report["missing_keys"] if not k.startswith("pooler.")):
        raise InputError(
            f"{folder} lacks {len(missing)} of the model's weights, such as {missing[0]}. "
            "Download the model again."
        )
    return network.eval()


@contextmanager
def loading(folder: Path) -> Iterator[Any]:
    import transformers

    # Its load report lists unused heads; what matters, a missing weight, is checked here.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"{folder} is not a whole transformers model: {error}") from error


class _Loaded(TextModel):
    def __init__(self, folder: Path, device: torch.device, pooling: str) -> None:
        self.tokenizer, network = load_tokenizer(folder), load_network(folder)
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        if network.config.is_encoder_decoder:
            network = network.get_encoder()
        self.network = network.to(device)
        self.device = device
        self.pooling = pooling
        positions = getattr(network.config.get_text_config(), "max_position_embeddings", 512)
        self.limit = min(self.tokenizer.model_max_length, positions)

    def count_tokens(self, texts: list[str]) -> list[int]:
        return [len(ids) for ids in self.tokenizer(texts, verbose=False)["input_ids"]]

    def embed(self, texts: list[str]) -> torch.Tensor:
        tokens = self.tokenizer(texts, padding=True, return_tensors="pt").to(self.device)
        if hasattr(self.network, "get_text_features"):
            return self.network.get_text_features(**tokens).pooler_output
        states = self.network(**tokens).last_hidden_state
        if self.pooling == "first":
            return states[:, 0]
        mask = tokens["attention_mask"].unsqueeze(-1)
        return (states * mask).sum(1) / mask.sum(1)
