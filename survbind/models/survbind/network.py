"""SurvBind's network: pool each bag, map all modalities to one space, pool those, predict."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from survbind.data.bags import PackedBags
from survbind.models.fitted import module_list
from survbind.models.layout import InputLayout, Layout, is_table
from survbind.models.survbind.layers import MemberLinear, two_layers
from survbind.models.survbind.pooling import AttentionPooling
from survbind.models.survbind.projection import PrincipalProjection

_TAIL = 1.5  # standard deviations
_ROWS_A_STEP = 256


@dataclass(frozen=True)
class Architecture:
    """The sizes and parts of the network.

    Args:
        width: Of the space that all modalities share, and so of the patient's vector.
        components: Vectors are first reduced to this many principal components. Null keeps them.
        instance_width: Of a ReLU layer applied to each vector before pooling. Null has none.
        bag_attention: The hidden width of the attention within a bag. Null takes the mean.
        modality_attention: The same between modalities.
        adapters: Whether a modality that is not a hub passes two layers, rather than one.
        dropout: In the adapters and the prediction layers.
        modality_dropout: The chance that training hides a modality. One is always kept.
    """

    width: int = 32
    components: int | None = 64
    instance_width: int | None = 32
    bag_attention: int | None = 16
    modality_attention: int | None = 16
    adapters: bool = True
    dropout: float = 0.3
    modality_dropout: float = 0.2

    def __post_init__(self) -> None:
        if self.width < 1 or not (0 <= self.dropout < 1 and 0 <= self.modality_dropout < 1):
            raise ValueError("width must be positive, and each dropout at least 0 and below 1")


@dataclass
class NetworkOutput:
    hazards: Tensor  # [patient, member, interval]
    embeddings: Tensor  # [patient, modality, member, width]
    attention: Tensor  # [patient, modality, member]
    present: Tensor  # [patient, modality]


class ModalityEncoder(nn.Module):
    """One modality's bags to one vector for each patient and member."""

    def __init__(self, members: int, layout: InputLayout, architecture: Architecture) -> None:
        super().__init__()
        width, shared = layout["width"], architecture.width
        self.projection = None
        if architecture.components and layout["kind"] != "clinical":
            self.projection = PrincipalProjection(width, architecture.components)
            width = self.projection.width
        self.instances = None
        if architecture.instance_width:
            self.instances = MemberLinear(members, width, architecture.instance_width)
            width = architecture.instance_width
        attention = None if is_table(layout) else architecture.bag_attention
        self.pooling = AttentionPooling(members, width, attention)
        self.adapter: nn.Module
        if architecture.adapters and not layout["hub"]:
            self.adapter = two_layers(members, width, shared, shared, architecture.dropout)
        else:
            self.adapter = MemberLinear(members, width, shared)

    @torch.no_grad()
    def fit(self, vectors: np.ndarray, centre: np.ndarray, patients: int) -> None:
        """Fit the projection, and start each instance unit on one tail of one component.

        A few unusual tiles then stand out from the first step. From a random start, a small
        cohort is memorised before they are found.
        """
        if self.projection is None:
            return
        spread = self.projection.fit(vectors, centre, patients)
        if self.instances is None or self.instances.bias is None:
            return
        self.instances.weight.mul_(0.3)
        for unit in range(min(self.instances.weight.shape[1], 2 * len(spread))):
            self.instances.weight[:, unit, unit // 2] += (-1) ** unit / spread[unit // 2]
            self.instances.bias[:, unit] = -_TAIL

    def fixed(self, vectors: Tensor) -> Tensor:
        """The part that training does not change. Vectors that it has narrowed pass as they are."""
        if self.projection is None or vectors.shape[1] != len(self.projection.centre):
            return vectors
        return self.projection(vectors)

    def forward(self, bags: PackedBags) -> Tensor:
        if bags.pieces:
            pooled = torch.stack(list(map(self._pool_one, bags.pieces)))
        else:
            pooled, _ = self.pooling(self._each(bags.vectors), bags.owner, len(bags.present))
        return self.adapter(pooled)

    def _pool_one(self, vectors: Tensor) -> Tensor:
        count = len(vectors)
        if torch.is_autocast_enabled("cpu"):
            # In half precision a CPU compiles a kernel for each shape, so there must be few.
            vectors = nn.functional.pad(vectors, (0, 0, 0, -count % _ROWS_A_STEP))
        return self.pooling.one_bag(self._each(vectors), count)

    def _each(self, vectors: Tensor) -> Tensor:
        values = self.fixed(vectors)[:, None]
        return values if self.instances is None else self.instances(values).relu()


class SurvBindNetwork(nn.Module):
    """Every layer runs on every batch, even with nothing to pool, so DDP finds all gradients."""

    def __init__(
        self, members: int, layout: Layout, intervals: int, architecture: Architecture
    ) -> None:
        super().__init__()
        width = architecture.width
        self.encoders = module_list(
            ModalityEncoder(members, e, architecture) for e in layout.values()
        )
        self.fusion = AttentionPooling(members, width, architecture.modality_attention)
        self.head = two_layers(members, width, width, 1 + intervals, architecture.dropout)
        self.modality_dropout = architecture.modality_dropout

    def forward(self, inputs: list[PackedBags]) -> NetworkOutput:
        embeddings = torch.stack(
            [e(bags) for e, bags in zip(self.encoders, inputs, strict=True)], 1
        )
        present = torch.stack([bags.present for bags in inputs], dim=1)
        usable = present[..., None].expand(-1, -1, embeddings.shape[2])
        if self.training and self.modality_dropout:
            draw = torch.rand(usable.shape, device=usable.device) * usable
            usable = usable & (
                (draw >= self.modality_dropout) | (draw == draw.amax(1, keepdim=True))
            )
        hazards, attention = self.fuse(embeddings, usable)
        return NetworkOutput(hazards, embeddings, attention, present)

    def fuse(self, embeddings: Tensor, usable: Tensor) -> tuple[Tensor, Tensor]:
        """The hazards and the attention, from those `usable[patient, modality, member]`."""
        patients, modalities = usable.shape[:2]
        owner = torch.arange(patients, device=usable.device).repeat_interleave(modalities)
        fused, attention = self.fusion(
            embeddings.flatten(0, 1), owner, patients, usable.flatten(0, 1)
        )
        # An interval's output is its own plus a shared one, which learns from every event.
        outputs = self.head(fused).float()
        return outputs[..., :1] + 0.25 * outputs[..., 1:], attention.unflatten(
            0, (patients, modalities)
        )
