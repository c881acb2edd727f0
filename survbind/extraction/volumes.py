"""CT and MRI to one vector for each 128³ window."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from survbind.encoders.store import content_key
from survbind.encoders.volumes import WINDOW, VolumeEncoder, VolumeModel, as_axial, grey_range
from survbind.errors import InputError
from survbind.extraction.base import Extracted, Extractor
from survbind.io.resampling import Grid, Volume, load_volume
from survbind.io.volumes import open_scan, scan_files

_READ_AHEAD = 2


class VolumeExtractor(Extractor):
    """Orients and resamples each volume, and covers it with windows.

    Args:
        spacing: The side of a resampled voxel, in millimetres.
    """

    def __init__(self, encoder: VolumeEncoder, spacing: float = 1.5) -> None:
        if not 0.01 <= spacing <= 20:
            raise ValueError("spacing must be from 0.01 to 20 millimetres")
        self.encoder = encoder
        self.spacing = float(spacing)

    def key(self) -> str:
        return content_key([type(self).__name__, self.spacing, self.encoder.key()])

    def inspect(self, path: Path) -> None:
        Grid.around(path, open_scan(path), self.spacing)

    def files_of(self, path: Path) -> list[Path]:
        return scan_files(path)

    def extract(
        self, paths: Iterable[Path], device: torch.device
    ) -> Iterator[tuple[Path, Extracted | InputError]]:
        model, paths = self.encoder.load(device), iter(paths)
        reading: deque[tuple[Path, Future[Volume]]] = deque()
        with ThreadPoolExecutor(_READ_AHEAD) as pool:
            while True:
                for path in islice(paths, _READ_AHEAD + 1 - len(reading)):
                    reading.append((path, pool.submit(load_volume, path, self.spacing, device)))
                if not reading:
                    return
                path, loading = reading.popleft()
                try:
                    yield path, self._extracted(model, path, loading.result())
                except InputError as error:
                    yield path, error

    def _extracted(self, model: VolumeModel, path: Path, volume: Volume) -> Extracted:
        options = self.encoder.options(path, volume.voxels, volume.hounsfield)
        return _encode(partial(model, **options), volume)


@torch.inference_mode()
def _encode(model: VolumeModel, volume: Volume) -> Extracted:
    from monai.data.utils import dense_patch_slices

    # The last window of each axis is moved back to fit, so only a small volume is padded.
    shape = volume.voxels.shape
    encoded = list(model(volume.voxels, dense_patch_slices(shape, [WINDOW] * 3, [WINDOW] * 3)))
    corners = [[axis.start for axis in window] for window, _ in encoded]
    return Extracted(
        np.stack([vector for _, vector in encoded]) if encoded else np.empty((0, 0), np.float32),
        np.array(corners, dtype=np.int64).reshape(-1, 3),
        {
            "axes": "RAS",
            "window": WINDOW,
            "spacing": volume.spacing,
            "shape": list(shape),
            "origin": volume.origin.tolist(),
        },
        _thumbnail(volume.voxels),
    )


def _thumbnail(voxels: torch.Tensor) -> Image.Image:
    """The middle axial, coronal and sagittal planes, in which a wrong orientation shows at once."""
    views = (voxels, voxels.permute(0, 2, 1), voxels.permute(1, 2, 0))
    planes = [as_axial(view[:, :, view.shape[2] // 2, None])[0] for view in views]
    height, (low, high) = max(map(len, planes)), grey_range(voxels)
    shades = [((plane - low) / (high - low)).clamp(0, 1).cpu().numpy() for plane in planes]
    strip = np.hstack([np.pad(plane, ((0, height - len(plane)), (0, 2))) for plane in shades])
    return Image.fromarray((255 * strip).astype(np.uint8))
