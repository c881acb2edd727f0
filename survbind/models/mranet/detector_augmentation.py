"""Light changes of framing and exposure. Never a flip, which would swap the patient's sides."""

import torch
from torch import Tensor
from torch.nn import functional

_ZOOM, _SHIFT, _GAMMA = 0.12, 0.06, 0.3


def augment(pixels: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Images `[B, 1, S, S]` from 0 to 1, each moved, stretched and re-exposed, and their boxes."""

    def spread(limit: float, *shape: int) -> Tensor:
        return limit * (2 * torch.rand(len(pixels), *shape, device=pixels.device) - 1)

    zoom, shift = spread(_ZOOM, 1, 2).exp(), spread(_SHIFT, 1, 2)
    side = pixels.shape[-1]
    centres = (torch.arange(side, device=pixels.device) + 0.5) / side
    grid = torch.stack(torch.meshgrid(centres, centres, indexing="xy"), -1)
    sources = (grid - 0.5 - shift[:, None]) / zoom[:, None]
    moved = functional.grid_sample(pixels, 2 * sources, align_corners=False)
    boxes = (boxes - 0.5) * zoom.repeat(1, 1, 2) + 0.5 + shift.repeat(1, 1, 2)
    return moved.clamp(0, 1) ** spread(_GAMMA, 1, 1, 1).exp(), boxes.clamp(0, 1)
