"""What makes a frozen GPT-2 write a sentence from a feature."""

import math

import torch
from torch import Tensor, nn

from survbind.models.fitted import module_list
from survbind.models.mranet.attention import PackedAttention
from survbind.models.mranet.head import Head
from survbind.models.mranet.language import LanguageModel


class Decoder(nn.Module):
    """Gives each layer more keys and values, projected from the feature: a prefix.

    Args:
        vocabulary: The sorted tokens that may be written, whose logits get a trained correction.
            None leaves the language model's own head as it is.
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
        heads = shape["heads"]
        self.prefix_shape = (slots, 2, heads, shape["width"] // heads)
        # As one matrix, its gradient would be so large that each step maps fresh memory for it.
        self.prefix = module_list(
            nn.Linear(inputs, math.prod(self.prefix_shape)) for _ in range(shape["layers"])
        )
        self.vocabulary = vocabulary
        self._heads: dict[tuple[torch.device, torch.dtype], Head] = {}
        self.correction = None
        if vocabulary is not None:
            self.correction = nn.Linear(shape["width"], len(vocabulary))
            nn.init.zeros_(self.correction.weight)
            nn.init.zeros_(self.correction.bias)

    def start(self, features: Tensor) -> Tensor:
        """`[layer, sentence, slot, key or value, head, feature]`, with the language model ready."""
        self.language.prepare(features.device)
        layers = [self._linear(layer, features) for layer in self.prefix]
        return torch.stack(layers).unflatten(2, self.prefix_shape)

    def writable(self) -> Head:
        """Made once for a device and precision, as a whole vocabulary's is large."""
        embeddings, dtype = self.language.network.wte.weight, self.language.dtype
        if (key := (embeddings.device, dtype)) not in self._heads:
            self._heads = {key: Head(embeddings, self.vocabulary, dtype)}
        return self._heads[key]

    def log_chances(self, states: Tensor) -> Tensor:
        logits = self.writable()(states)
        if self.correction is not None:
            # A few of its features are huge, and would drown out the rest.
            logits = logits + self._linear(self.correction, states.tanh())
        return torch.log_softmax(logits, -1, out=None if logits.requires_grad else logits)

    def forward(self, features: Tensor, sentences: list[list[int]]) -> Tensor:
        """Each sentence's summed cross-entropy. A token that cannot be written is no target."""
        end, lengths = self.language.end, [len(sentence) for sentence in sentences]
        attention = PackedAttention(self.language, self.start(features), lengths)
        steps = [
            (owner, given, target)
            for owner, sentence in enumerate(sentences)
            for given, target in zip([end, *sentence], sentence, strict=False)
        ]
        columns = torch.tensor(steps).T.contiguous()
        owners, given, targets = columns.to(features.device, non_blocking=True)

        tokens = self.writable().tokens
        states = self.language.states(given, attention.positions, attention)
        logits = torch.searchsorted(tokens, targets).clamp(max=len(tokens) - 1)
        each = nn.functional.nll_loss(self.log_chances(states), logits, reduction="none").where(
            tokens[logits] == targets, 0
        )
        return each.new_zeros(len(sentences)).index_add(0, owners, each)

    def _linear(self, layer: nn.Linear, values: Tensor) -> Tensor:
        dtype = self.language.dtype
        with torch.autocast(values.device.type, dtype, enabled=dtype != torch.float32):
            return layer(values.float())
