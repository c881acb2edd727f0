"""What every reader of volumes returns: a checked header, and a way to read the voxels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


@dataclass(frozen=True)
class Scan:
    """A volume as it is stored.

    Args:
        affine: From voxel indices to millimetres towards the patient's right, front and head.
        read: Decodes the voxels as float32 in their real units, such as Hounsfield's.
        hounsfield: Whether the header says that those are the units. None if it does not say.
    """

    shape: tuple[int, ...]
    affine: np.ndarray
    read: Callable[[], np.ndarray]
    hounsfield: bool | None = None
