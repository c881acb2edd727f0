"""A loaded image network, behind its own input size and normalisation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import nn

from survbind.errors import InputError


@dataclass(frozen=True)
class ImageNetwork:
    """A network as its library describes it.

    Args:
        embed: Takes normalised `[N, 3, *size]` images to `[N, D]` vectors, through `module`.
        mean: Of each channel, for pixels from 0 to 1. So is `std`.
    """

    module: nn.Module
    embed: Callable[[torch.Tensor], torch.Tensor]
    size: tuple[int, int]
    mean: Sequence[float]
    std: Sequence[float]


class TileModel:
    """Takes uint8 `[N, H, W, 3]` tiles on any device to float32 `[N, D]` on its own.

    A tile of another size is resized whole. It is never cropped, as that would drop tissue.
    """

    def __init__(self, network: ImageNetwork, device: torch.device, dtype: torch.dtype) -> None:
        self.network, self.device, self.dtype = network, device, dtype
        self.mean = 255 * torch.tensor(network.mean, device=device).view(-1, 1, 1)
        self.std = 255 * torch.tensor(network.std, device=device).view(-1, 1, 1)
        network.module.eval().requires_grad_(False)
        for layer in network.module.modules():
            # Autocast would convert these for every batch. Norms stay in float32.
            if isinstance(layer, nn.Linear | nn.Conv2d | nn.MultiheadAttention):
                layer.to(dtype)
        network.module.to(device)

    @torch.inference_mode()
    def __call__(self, tiles: torch.Tensor) -> torch.Tensor:
        images = tiles.to(self.device).permute(0, 3, 1, 2).float()
        if images.shape[2:] != self.network.size:
            images = nn.functional.interpolate(
                images, self.network.size, mode="bicubic", antialias=True
            ).clamp_(0, 255)
        images = (images - self.mean).div_(self.std)
        if self.dtype == torch.float32:
            return self.network.embed(images)
        with torch.autocast(self.device.type, self.dtype):
            vectors = self.network.embed(images).float()
        if not vectors.isfinite().all():
            raise InputError(f"The encoder overflows in {self.dtype}. Set its precision: float32.")
        return vectors
