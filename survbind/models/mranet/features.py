"""The frozen backbone's output for each image and its boxes. It is computed once, and stored."""

import hashlib
import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import roi_align
from tqdm.auto import tqdm

from survbind.data.chest.studies import read_images
from survbind.encoders import FeatureStore, ResNet
from survbind.errors import InputError
from survbind.radiology.regions import REGIONS

log = logging.getLogger(__name__)

IMAGE_SIZE, GRID = 224, 7
ROI_SIZES = (4, 2, 2, 1, 1)
_IMAGES_AT_ONCE = 16
_CACHE_BYTES = 4 * 2**30


def scale_widths(channels: int) -> list[int]:
    """The width of a region's feature at each scale of a ResNet that ends in `channels`."""
    depths = (64, channels // 8, channels // 4, channels // 2, channels)
    return [depth * size**2 for depth, size in zip(depths, ROI_SIZES, strict=True)]


class ImageFeatures:
    """For each image, `regions[29, all scales]` and the last scale's `tokens[49, channels]`."""

    def __init__(self, store: FeatureStore, entries: list[Path]) -> None:
        self.store = store
        self.entries = entries
        self._cache: dict[int, np.ndarray] = {}
        stem = len(REGIONS) * scale_widths(0)[0]
        per_8_channels = len(REGIONS) * sum(scale_widths(8)) - stem + 8 * GRID**2
        self.channels = 8 * (len(self._read(0)) - stem) // per_8_channels if entries else 0

    def __len__(self) -> int:
        return len(self.entries)

    def tokens(self, positions: np.ndarray, device: torch.device) -> Tensor:
        return self._stack(positions, slice(GRID**2 * self.channels), GRID**2, device)

    def regions(self, positions: np.ndarray, device: torch.device) -> Tensor:
        return self._stack(positions, slice(GRID**2 * self.channels, None), len(REGIONS), device)

    def _stack(self, positions: np.ndarray, part: slice, rows: int, device: torch.device) -> Tensor:
        flat = np.stack([self._read(position)[part] for position in positions.tolist()])
        return torch.from_numpy(flat).to(device, non_blocking=True).unflatten(1, (rows, -1)).float()

    def chunks(self, positions: np.ndarray | None = None, size: int = 64) -> list[np.ndarray]:
        positions = np.arange(len(self)) if positions is None else positions
        return [positions[start : start + size] for start in range(0, len(positions), size)]

    def _read(self, position: int) -> np.ndarray:
        if position in self._cache:
            return self._cache[position]
        stored = self.store.read(self.entries[position])
        if stored is None:
            self.entries[position].unlink(missing_ok=True)
            raise InputError(f"{self.entries[position]} was damaged, and is removed. Run again.")
        flat = torch.from_numpy(stored[0]).half().numpy()
        if len(self._cache) * flat.nbytes < _CACHE_BYTES:
            self._cache[position] = flat
        return flat


def encode_images(
    backbone: ResNet,
    images: np.ndarray,
    boxes: np.ndarray,
    store: FeatureStore,
    device: torch.device,
) -> ImageFeatures:
    key = backbone.key() if len(images) else ""
    entries = [
        store.entry("image", key, hashlib.sha256(image.read_bytes() + own.tobytes()).hexdigest())
        for image, own in zip(images, boxes, strict=True)
    ]
    new = np.array([row for row, entry in enumerate(entries) if not entry.exists()], dtype=int)
    if len(new):
        log.info("image: %d in the feature store, %d to encode.", len(entries) - len(new), len(new))
        network = backbone.load().to(device, memory_format=torch.channels_last)
        for start in tqdm(range(0, len(new), _IMAGES_AT_ONCE), "image", unit="batch", disable=None):
            rows = new[start : start + _IMAGES_AT_ONCE]
            pixels = backbone.pixels(read_images(images[rows], IMAGE_SIZE).to(device), network)
            encoded = encode_batch(network, pixels, torch.from_numpy(boxes[rows]).to(device))
            for row, flat in zip(rows, encoded, strict=True):
                store.write(entries[row], flat[None].half().cpu().numpy())
    return ImageFeatures(store, entries)


@torch.inference_mode()
def encode_batch(network: Any, pixels: Tensor, boxes: Tensor) -> Tensor:
    maps = [network.act1(network.bn1(network.conv1(pixels)))]
    maps.append(network.layer1(network.maxpool(maps[0])))
    for layer in (network.layer2, network.layer3, network.layer4):
        maps.append(layer(maps[-1]))
    regions = torch.cat(
        [pool_regions(m, boxes, size) for m, size in zip(maps, ROI_SIZES, strict=True)], 2
    )
    return torch.cat([maps[-1].flatten(2).mT.flatten(1), regions.flatten(1)], dim=1)


def pool_regions(maps: Tensor, boxes: Tensor, size: int) -> Tensor:
    """ROI align of `maps[image, channel, y, x]`, flattened to `[image, region, width]`."""
    pooled = roi_align(maps, list(boxes * maps.shape[-1]), size, aligned=True)
    return pooled.flatten(1).unflatten(0, boxes.shape[:2])
