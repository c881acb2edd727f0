"""The detector's feature map: the early stages of a ResNet, told where each cell lies."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from survbind.errors import InputError

_STEM = ("conv1", "bn1", "act1", "maxpool")


class DetectorBackbone(nn.Module):
    """Merges the last two of `stages` stages, at the finer one's resolution."""

    def __init__(self, architecture: str, stages: int, frozen_stages: int, width: int) -> None:
        import timm

        super().__init__()
        resnet = (
            timm.create_model(architecture, in_chans=1) if timm.is_model(architecture) else None
        )
        if not isinstance(resnet, timm.models.ResNet):
            raise InputError(
                f"The detector's architecture '{architecture}' is not a timm ResNet. "
                "Give one such as resnet18 or resnet50."
            )
        self.stages, self.out_channels = stages, width
        self.trunk = self._truncated(resnet)
        self.trunk[: len(_STEM) + frozen_stages].requires_grad_(False)
        channels: list[dict[str, Any]] = resnet.feature_info  # of the stem, then of each stage
        fine, coarse = channels[stages - 1]["num_chs"], channels[stages]["num_chs"]
        self.fine = _block(fine, width, 1)
        # Left and right, or upper and lower zone, look alike: position and context tell them apart.
        self.coarse = _block(coarse + 2, width, 1)
        self.context = nn.ModuleList(_block(width, width, 3, dilation) for dilation in (1, 2, 4))
        self.position = nn.Conv2d(2, width, 1)

    def load(self, resnet: nn.Module) -> None:
        """Take a pretrained ResNet's weights. Raises RuntimeError unless every one fits."""
        weights = self._truncated(resnet).state_dict()
        first = next(iter(weights))
        weights[first] = weights[first].sum(1, keepdim=True)  # grey is the same in every channel
        self.trunk.load_state_dict(weights)

    def forward(self, images: Tensor) -> Tensor:
        fine = self.trunk[:-1](images.contiguous(memory_format=torch.channels_last))
        coarse = self.trunk[-1](fine)
        coarse = self.coarse(torch.cat([coarse, _coordinates(coarse)], 1))
        for block in self.context:
            coarse = coarse + block(coarse)
        coarse = functional.interpolate(coarse, fine.shape[-2:], mode="bilinear")
        return self.fine(fine) + coarse + self.position(_coordinates(fine))

    def _truncated(self, resnet: nn.Module) -> nn.Sequential:
        from timm.layers import freeze_batch_norm_2d

        names = [*_STEM, *(f"layer{stage + 1}" for stage in range(self.stages))]
        # With fixed statistics, an image's boxes do not depend on the rest of its batch.
        return freeze_batch_norm_2d(nn.Sequential(*(getattr(resnet, name) for name in names)))


def _block(inputs: int, outputs: int, kernel: int, dilation: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, padding=dilation * (kernel // 2), dilation=dilation),
        nn.GroupNorm(8, outputs),
        nn.ReLU(),
    )


def _coordinates(features: Tensor) -> Tensor:
    device, dtype = features.device, features.dtype
    axes = [torch.linspace(-2, 2, side, device=device).to(dtype) for side in features.shape[-2:]]
    return torch.stack(torch.meshgrid(*axes, indexing="ij")).expand(len(features), -1, -1, -1)
