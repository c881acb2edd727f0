"""Fills in the regions that the detector missed, from those that it found."""

import torch
from torch import Tensor, nn

from survbind.radiology.regions import REGIONS
from survbind.radiology.template import TEMPLATE

_MOST_MASKED = 13
_UNIT = 0.05  # a typical distance from the mean box, as a fraction of the image
_SMALLEST_SIDE = 0.01


class RegionCompleter(nn.Module):
    """Moves and scales the mean layout onto the known boxes, and corrects that with an MLP."""

    mean: Tensor
    annotated: Tensor
    template: Tensor

    def __init__(self) -> None:
        super().__init__()
        last = nn.Linear(512, 4 * len(REGIONS))
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        self.layers = nn.Sequential(
            nn.Linear(4 * len(REGIONS), 1024),
            nn.ReLU(),
            nn.Linear(1024, 512),
            nn.ReLU(),
            nn.Linear(512, 512),
            nn.ReLU(),
            last,
        )
        self.register_buffer("template", torch.tensor(TEMPLATE))
        self.register_buffer("mean", torch.tensor(TEMPLATE))
        self.register_buffer("annotated", torch.zeros(len(REGIONS), dtype=torch.bool))

    def start(self, boxes: Tensor) -> None:
        """Note which regions the training boxes have, and the mean box of each."""
        boxes = boxes.to(self.mean)
        self.annotated.copy_(_known(boxes).any(0))
        self.mean.copy_(torch.where(self.annotated[:, None], boxes.nanmean(0), self.template))

    def loss(self, boxes: Tensor) -> Tensor:
        """The error in 1 to 13 boxes hidden at random. One stays in view if there are two."""
        known = _known(boxes)
        most = (known.sum(1, keepdim=True) - 1).clamp(1, _MOST_MASKED)
        count = 1 + (torch.rand(most.shape, device=boxes.device) * most).long()
        order = torch.rand(known.shape, device=boxes.device).masked_fill(~known, 2).argsort(1)
        hidden = known & (order.argsort(1) < count)
        errors = (self._estimate(boxes, known & ~hidden)[hidden] - boxes[hidden]).abs()
        return errors.sum() / max(errors.numel(), 1) / _UNIT

    def forward(self, boxes: Tensor) -> Tensor:
        """All 29 boxes, each inside the image and with an area. Known boxes stay as they are."""
        boxes = boxes.clamp(0, 1)
        known = _known(boxes)
        estimate = torch.where(
            self.annotated[:, None],
            self._estimate(boxes, known),
            _fitted(self.template, boxes, known),
        )
        low = estimate[..., :2].clamp(0, 1 - _SMALLEST_SIDE)
        high = torch.maximum(estimate[..., 2:], low + _SMALLEST_SIDE).clamp(max=1)
        return torch.where(known[..., None], boxes, torch.cat([low, high], -1))

    def _estimate(self, boxes: Tensor, known: Tensor) -> Tensor:
        layout = _fitted(self.mean, boxes, known)
        # What the layout leaves unexplained. An unknown box reads as one that fits it exactly.
        misfit = torch.where((known & self.annotated)[..., None], boxes - layout, 0) / _UNIT
        return layout + _UNIT * self.layers(misfit.flatten(1)).view_as(layout).to(layout)


def _known(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] > boxes[..., :2]).all(-1)


def _fitted(layout: Tensor, boxes: Tensor, known: Tensor) -> Tensor:
    """The layout under the shift and scale, along each axis, that best match the known boxes."""
    weight = known.repeat_interleave(2, dim=1)[..., None].to(layout)
    source, target = layout.view(1, -1, 2), boxes.nan_to_num().reshape(*weight.shape[:2], 2)

    def total(values: Tensor) -> Tensor:
        return (weight * values).sum(1, keepdim=True)

    count = weight.sum(1, keepdim=True).clamp(min=1)
    source_centre, target_centre = total(source) / count, total(target) / count
    source = source - source_centre
    # The constant holds the scale near 1 when the known boxes are too small to tell it.
    scale = (total(source * (target - target_centre)) + 0.005) / (total(source**2) + 0.005)
    return (target_centre + scale.clamp(0.25, 4) * source).view(boxes.shape)
