"""Patient-wise contrastive alignment of each modality with the hub of its side."""

import numpy as np
import torch
from torch import Tensor, nn

from survbind.models.fitted import module_list
from survbind.models.layout import Layout
from survbind.models.survbind.objective import Objective

_NOBODY = -1


class PairQueue(nn.Module):
    """Symmetric InfoNCE against the batch and a first-in, first-out queue of detached pairs."""

    pairs: Tensor
    patients: Tensor

    def __init__(self, size: int, members: int, width: int, temperature: float) -> None:
        super().__init__()
        self.temperature = temperature
        self.register_buffer("pairs", torch.zeros(size, 2, members, width))
        self.register_buffer("patients", torch.full((size,), _NOBODY))

    def forward(self, pairs: Tensor, patients: Tensor, complete: Tensor) -> Tensor:
        """Each patient's loss, as the mean over members and both directions. Then they are queued.

        `pairs` is `[patient, 2, member, width]`. A patient whose pair is not `complete` has no
        loss and is nobody's negative, and a patient's own older entry is never theirs.
        """
        anchors = nn.functional.normalize(pairs, dim=-1)
        keys = torch.cat([anchors, self.pairs])
        owners = torch.cat([patients.masked_fill(~complete, _NOBODY), self.patients])
        negative = (owners != _NOBODY) & (owners != patients[:, None])
        positive = torch.eye(*negative.shape, dtype=torch.bool, device=negative.device)

        logits = torch.einsum("adew,kdew->deak", anchors / self.temperature, keys.flip(1))
        logits = logits + torch.where(negative | positive, 0.0, -1e4)
        losses = -logits.log_softmax(-1).diagonal(dim1=-2, dim2=-1)

        # Sorting keeps every shape fixed, so a GPU never waits for the host.
        newest = torch.argsort((owners == _NOBODY).byte(), stable=True)[: len(self.patients)]
        self.pairs, self.patients = keys.detach()[newest], owners[newest]
        return losses.mean((0, 1)) * complete


class Alignment(nn.Module):
    """`L_image + balance * L_text`, each summed over that side's modalities."""

    def __init__(self, layout: Layout, members: int, width: int, objective: Objective) -> None:
        super().__init__()
        entries = list(layout.values())
        hubs = {entry["side"]: position for position, entry in enumerate(entries) if entry["hub"]}
        self.links = [
            (entry["side"], hubs[entry["side"]], position)
            for position, entry in enumerate(entries)
            if entry["side"] in hubs and not entry["hub"] and objective.alignment
        ]
        self.queues = module_list(
            PairQueue(objective.queue, members, width, objective.temperature) for _ in self.links
        )
        self.anchor_hubs = objective.anchor_hubs
        self.balance = 1.0

    def balance_sides(self, present: np.ndarray) -> None:
        """Weight the text side by the complete image pairs over the complete text pairs."""
        pairs = {"image": 0, "text": 0}
        for side, hub, other in self.links:
            pairs[str(side)] += int((present[:, hub] & present[:, other]).sum())
        self.balance = pairs["image"] / pairs["text"] if all(pairs.values()) else 1.0

    @property
    def full(self) -> bool:
        return all((queue.patients != _NOBODY).all() for queue in self.queues)

    def forward(self, embeddings: Tensor, present: Tensor, patients: Tensor) -> Tensor:
        total = embeddings.new_zeros(())
        for (side, hub, other), queue in zip(self.links, self.queues, strict=True):
            anchor = embeddings[:, hub].detach() if self.anchor_hubs else embeddings[:, hub]
            pairs = torch.stack([anchor, embeddings[:, other]], dim=1)
            loss = queue(pairs, patients, present[:, hub] & present[:, other]).mean()
            total = total + loss * (self.balance if side == "text" else 1.0)
        return total
