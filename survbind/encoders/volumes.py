"""What every encoder of CT and MRI shares, and the one that uses a 2-D model on slices."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from survbind.encoders.store import content_key
from survbind.encoders.tile_model import TileModel
from survbind.encoders.tiles import TileEncoder, TimmTiles
from survbind.errors import InputError

WINDOW = 128

Window = tuple[slice, ...]
VolumeModel = Callable[[Tensor, list[Window]], Iterator[tuple[Window, np.ndarray]]]
"""Given RAS voxels on its device, yields each window that holds something, with its vector."""

# In Hounsfield units: soft tissue, lung and bone, which become red, green and blue.
_CT_RANGES = ((-160.0, 240.0), (-1000.0, 150.0), (-450.0, 1050.0))
_BELOW_ANY_TISSUE_BUT_LUNG = -500.0
_ABOVE_SOFT_TISSUE = 240.0
_NEAR_ZERO = 20.0  # a mask's background, water, or any standardised value
_SAMPLED_VOXELS = 2**20


class VolumeEncoder(ABC):
    """A frozen model of 128³ windows, which is loaded only when something has to be encoded."""

    @abstractmethod
    def key(self) -> str:
        """Changes with the weights and with every setting, but not with where the weights lie."""

    @abstractmethod
    def load(self, device: torch.device) -> VolumeModel: ...

    def options(self, path: Path, voxels: Tensor, hounsfield: bool | None) -> dict[str, Any]:
        """Keyword arguments for the loaded model on one volume, or `InputError` to refuse it.

        Args:
            path: The volume's file or folder, for messages.
            voxels: As the model is about to get them.
            hounsfield: Whether the header says that they are CT's. None if it does not say.
        """
        return {}


class SliceWise(VolumeEncoder):
    """A window's vector is the mean of a 2-D encoder's over evenly spaced axial slices.

    Args:
        encoder: The 2-D model. The default is an ImageNet ResNet-18.
        step: Voxels from one encoded slice to the next.
        intensity: `ct` shows fixed ranges of Hounsfield units as three colours. `mri` scales each
            volume by its own percentiles. `auto` tells by the DICOM header or else by the values,
            and refuses a volume whose values could be either.
    """

    def __init__(
        self,
        encoder: TileEncoder | None = None,
        step: int = 4,
        intensity: Literal["auto", "ct", "mri"] = "auto",
    ) -> None:
        if not 1 <= step <= WINDOW:
            raise ValueError(f"step must be from 1 to {WINDOW}")
        self.encoder = encoder or TimmTiles()
        self.step = step
        self.intensity = intensity

    def key(self) -> str:
        return content_key([type(self).__name__, self.step, self.intensity, self.encoder.key()])

    def load(self, device: torch.device) -> VolumeModel:
        return partial(self._encode, self.encoder.load(device))

    def options(self, path: Path, voxels: Tensor, hounsfield: bool | None) -> dict[str, Any]:
        if self.intensity != "auto":
            return {}
        if hounsfield is None and (doubt := _why_ambiguous(voxels)):
            raise InputError(
                f"{path} could be CT or MRI: {doubt}. Set the encoder's `intensity` to `ct` or "
                "`mri`, with a modality for each if the cohort has both."
            )
        return {"hounsfield": hounsfield}

    def _encode(
        self,
        model: TileModel,
        voxels: Tensor,
        windows: list[Window],
        hounsfield: bool | None = None,
    ) -> Iterator[tuple[Window, np.ndarray]]:
        ranges, background = self._ranges(voxels, hounsfield)
        low, high = voxels.new_tensor(ranges).T
        for window in windows:
            depth = voxels[window].shape[2]
            slices = as_axial(voxels[window][:, :, (depth - 1) % self.step // 2 :: self.step])
            slices = slices[slices.amax(dim=(1, 2)) > background]
            if len(slices):
                shades = ((slices[..., None] - low) / (high - low)).clamp(0, 1)
                pixels = (255 * shades).round().to(torch.uint8)
                spare = [WINDOW - side for side in pixels.shape[1:3]]
                margins = [n for extra in spare[::-1] for n in (extra // 2, extra - extra // 2)]
                yield window, model(functional.pad(pixels, (0, 0, *margins))).mean(0).cpu().numpy()

    def _ranges(
        self, voxels: Tensor, hounsfield: bool | None
    ) -> tuple[tuple[tuple[float, float], ...], float]:
        """The values that are black and brightest in each colour, and those that are nothing."""
        if self.intensity != "auto":
            hounsfield = self.intensity == "ct"
        if has_air(voxels) if hounsfield is None else hounsfield:
            return _CT_RANGES, _BELOW_ANY_TISSUE_BUT_LUNG
        low, high = grey_range(voxels)
        return ((low, high),) * 3, low


def has_air(voxels: Tensor) -> bool:
    """The sign of Hounsfield units in a file that does not state its units, as NIfTI cannot."""
    return bool((_sample(voxels) < _BELOW_ANY_TISSUE_BUT_LUNG).float().mean() > 0.001)


def _why_ambiguous(voxels: Tensor) -> str | None:
    sample = _sample(voxels)
    if has_air(voxels):
        # Below air, CT has only its padding, which is one value.
        if torch.histc(sample, 4, -2000, -1200).min() > 0.01 * len(sample):
            return "it has values far below CT's air, as a phase image has"
        return None
    tissue = sample[sample.abs() > _NEAR_ZERO]
    # Interpolation leaves negative values in MRI too, but they are small beside its usual value.
    usual = tissue.abs().median()
    if usual < _ABOVE_SOFT_TISSUE and (tissue < -usual / 4).float().mean() > 0.01:
        return "it has no air, but has negative values, as the fat of a cropped CT has"
    return None


def grey_range(voxels: Tensor) -> tuple[float, float]:
    """Percentiles that leave out stray values, and are not drawn down by an empty background."""
    sample = _sample(voxels)
    low = float(sample.quantile(0.005))
    above = sample[sample > low]
    return low, float(above.quantile(0.995)) if len(above) else low + abs(low) + 1


def as_axial(voxels: Tensor) -> Tensor:
    """`[slice, row, column]` as radiologists see them: front up, the patient's right at left."""
    return voxels.permute(2, 1, 0).flip(1, 2)


def _sample(voxels: Tensor) -> Tensor:
    step = int((voxels.numel() / _SAMPLED_VOXELS) ** (1 / 3)) + 1
    return voxels[::step, ::step, ::step].flatten()
