"""The frozen GPT-2, run on a flat list of tokens so that no work goes to padding."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from survbind.encoders.weights import fingerprint, model_folder
from survbind.errors import InputError
from survbind.precision import fast_dtype

_TANH_GELUS = ("gelu_new", "gelu_fast", "gelu_pytorch_tanh")

Attention = Callable[[int, Tensor], Tensor]
"""From a layer's number and `[token, query key value, head, feature]` to `[token, width]`."""


class LanguageModel:
    """The frozen model and its tokenizer. It is no `nn.Module`, so it is never trained or saved.

    Args:
        half: Whether its matrices may be held in half precision. The residual stream and the layer
            norms are always float32.
    """

    def __init__(self, name: str, half: bool = False) -> None:
        self.name, self.half = name, half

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
        config = network.config
        if config.model_type != "gpt2" or config.activation_function not in _TANH_GELUS:
            raise InputError(f"The decoder '{self.name}' is not a GPT-2 model. Name one that is.")
        return network

    @property
    def end(self) -> int:
        """The token that starts and ends a sentence."""
        return self.tokenizer.eos_token_id

    @property
    def dtype(self) -> torch.dtype:
        return self.network.h[0].mlp.c_fc.weight.dtype

    def shape(self) -> dict[str, int]:
        config = self.network.config
        return {"layers": config.n_layer, "heads": config.n_head, "width": config.n_embd}

    def encode(self, texts: list[str], limit: int) -> list[list[int]]:
        """Each text's tokens, closed by the end token unless they had to be cut."""
        encoded = self.tokenizer(
            [f" {text}" for text in texts], add_special_tokens=False, verbose=False
        )
        return [[*ids, self.end][:limit] for ids in encoded["input_ids"]]

    def prepare(self, device: torch.device) -> None:
        """Cast the matrices once, where autocast would cast frozen weights at every step."""
        dtype = torch.float32
        if self.half and torch.is_autocast_enabled(device.type):
            dtype = torch.get_autocast_dtype(device.type)
        elif self.half and fast_dtype(device) == torch.bfloat16:  # float16 needs a gradient scaler
            dtype = torch.bfloat16
        if (self.network.device, self.dtype) == (device, dtype):
            return
        if self.dtype not in (dtype, torch.float32):
            del self.network  # read again, as rounding cannot be undone
        with torch.inference_mode(False):
            for block in self.network.to(device).h:
                for layer in (
                    block.attn.c_attn,
                    block.attn.c_proj,
                    block.mlp.c_fc,
                    block.mlp.c_proj,
                ):
                    # Column by column, a few rows are multiplied faster.
                    weight = layer.to(dtype).weight
                    weight.data = weight.T.contiguous().T

    def states(self, tokens: Tensor, positions: Tensor, attend: Attention) -> Tensor:
        network, dtype, config = self.network, self.dtype, self.network.config
        with torch.autocast(tokens.device.type, enabled=False):
            stream = network.wte(tokens) + network.wpe(positions)
            for layer, block in enumerate(network.h):
                projected = block.attn.c_attn(block.ln_1(stream).to(dtype))
                attended = attend(layer, projected.unflatten(1, (3, config.n_head, -1)))
                stream = stream + block.attn.c_proj(attended.to(dtype))
                hidden = block.mlp.c_fc(block.ln_2(stream).to(dtype))
                stream = stream + block.mlp.c_proj(nn.functional.gelu(hidden, approximate="tanh"))
            return network.ln_f(stream)

    def attention_scale(self, layer: int) -> float:
        config = self.network.config
        scale = (config.n_embd // config.n_head) ** -0.5 if config.scale_attn_weights else 1.0
        return scale / (layer + 1) if config.scale_attn_by_inverse_layer_idx else scale
