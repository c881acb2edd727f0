"""The frozen GPT-2's logits."""

from typing import Any

import torch
from torch import Tensor, nn

from survbind.precision import fast_dtype


class Head:
    """The logits of some `tokens`, or of all, for a softmax.

    They are all near -100, which half precision cannot tell apart, so only their gradient is
    multiplied in `dtype`.
    """

    @torch.inference_mode(False)
    def __init__(self, embeddings: Tensor, tokens: list[int] | None, dtype: torch.dtype) -> None:
        device = embeddings.device
        self.tokens = torch.tensor(tokens or range(len(embeddings)), device=device)
        self.weights = self.for_gradient = embeddings if tokens is None else embeddings[self.tokens]
        if dtype != torch.float32:
            # A softmax's gradient sums to zero, so what the embeddings share would be only noise.
            self.for_gradient = (self.weights - self.weights.mean(0)).to(dtype)
        if device.type == "cpu" and fast_dtype(device) == torch.bfloat16:
            # On such a CPU from AMD, oneDNN multiplies float32 twice as fast as MKL.
            self.weights = self.weights.to_mkldnn()

    def __call__(self, states: Tensor) -> Tensor:
        with torch.autocast(states.device.type, enabled=False):
            return _Logits.apply(states, self)


class _Logits(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, states: Tensor, head: Head) -> Tensor:
        context.weights = head.for_gradient
        states = states.to_mkldnn() if head.weights.is_mkldnn else states
        return nn.functional.linear(states, head.weights).to_dense()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return (gradients[0].to(context.weights.dtype) @ context.weights).float(), None
