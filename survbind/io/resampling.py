"""Any scan on one kind of grid, so that how it was stored makes no difference."""

import itertools
import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from survbind.errors import InputError
from survbind.io.scan import Scan
from survbind.io.volumes import MOST_VOXELS, open_scan

_LONGEST_MM = 2600
_TRACE = 2e-5
_VOXELS_AT_ONCE = 2**23  # resampling takes some 40 bytes for each


@dataclass(frozen=True)
class Volume:
    """Cubic voxels, on axes that run to the patient's right, front and head (RAS).

    Args:
        spacing: The side of a voxel, in millimetres.
        origin: The centre of the first voxel, in the scanner's millimetres.
        hounsfield: Whether the header says that the voxels are CT's. None if it does not say.
    """

    voxels: torch.Tensor
    spacing: float
    origin: np.ndarray
    hounsfield: bool | None = None


def load_volume(
    path: str | Path, spacing: float = 1.5, device: torch.device | str = "cpu"
) -> Volume:
    """The volume that a feature file's `coords` index, given the `spacing` that it records."""
    scan = open_scan(Path(path))
    grid = Grid.around(Path(path), scan, spacing)
    volume = grid.resample(torch.from_numpy(scan.read()).to(device), scan.affine)
    return replace(volume, hounsfield=scan.hounsfield)


@dataclass(frozen=True)
class Grid:
    """The smallest upright box of cubic voxels that holds a scan, however oblique that is."""

    shape: tuple[int, ...]
    spacing: float
    origin: np.ndarray

    @classmethod
    def around(cls, path: Path, scan: Scan, spacing: float) -> "Grid":
        indices = np.array(list(itertools.product(*((0, size - 1) for size in scan.shape))))
        corners = indices @ scan.affine[:3, :3].T + scan.affine[:3, 3]
        extent = np.ptp(corners, axis=0)
        # The margin keeps the rounding of a header from adding or removing a plane.
        shape = tuple(int(steps + 0.013) + 1 for steps in extent / spacing)
        if extent.max() > _LONGEST_MM or math.prod(shape) > MOST_VOXELS // 2:
            raise InputError(
                f"{path} spans {' x '.join(f'{side:.0f}' for side in extent)} mm, which is too "
                f"large to resample to {spacing:g} mm. Correct the voxel size in its header, or "
                "crop it."
            )
        return cls(shape, spacing, corners.min(axis=0))

    def resample(self, voxels: torch.Tensor, affine: np.ndarray) -> Volume:
        """Trilinearly, on the device of `voxels`, which are used up. Outside them is darkest."""
        from monai.data import MetaTensor
        from monai.transforms import SpatialResample

        darkest = voxels.min()
        source = MetaTensor(voxels.sub_(darkest).contiguous()[None], torch.from_numpy(affine))
        transform = SpatialResample("bilinear", "zeros", dtype=np.float32)
        transform.tracing = False
        target = np.diag([self.spacing] * 3 + [1.0])
        resampled = voxels.new_empty(self.shape)
        planes = max(1, _VOXELS_AT_ONCE // math.prod(self.shape[1:]))
        for start in range(0, self.shape[0], planes):
            slab = resampled[start : start + planes]
            target[:3, 3] = self.origin + np.array([start * self.spacing, 0, 0])
            slab[:] = torch.as_tensor(transform(source, torch.tensor(target), slab.shape))[0]
        # Rounding would leave a trace of tissue in an empty background, which encoders mask by.
        torch.threshold_(resampled, _TRACE * float(resampled.max()), 0)
        return Volume(resampled.add_(darkest), self.spacing, self.origin)
