"""What MRANet sees of a set of chest X-ray studies."""

from __future__ import annotations

import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch

from survbind.data.modalities import Context, Schema, Text
from survbind.data.patients import Patients
from survbind.encoders import FeatureStore, TextEncoder
from survbind.io.radiographs import read_radiograph

_CACHE_BYTES = 2**31


@dataclass(frozen=True, kw_only=True)
class Studies(Patients):
    """A row for each study. `time` is NaN except in a patient's index study.

    Args:
        patient: A number for each patient.
        images: A path, or None.
        boxes: The user's boxes, `[study, region, 4]`.
        sections: The report, `[study, section]`, with "" for a section that it omits.
    """

    patient: np.ndarray
    images: np.ndarray
    boxes: np.ndarray
    sections: np.ndarray
    store: FeatureStore = field(repr=False)

    def take(self, rows: np.ndarray) -> Studies:
        own = {
            name: getattr(self, name)[rows] for name in ("patient", "images", "boxes", "sections")
        }
        return replace(super().take(rows), **own)

    def signatures(self) -> dict[str, np.ndarray]:
        images = np.array([str(_checksum(image) or "") for image in self.images], dtype=object)
        return super().signatures() | {"image": images}

    def _sort_keys(self) -> list[np.ndarray]:
        time, event, *inputs = super()._sort_keys()
        reports = np.array([zlib.crc32(" ".join(own).encode()) for own in self.sections])
        return [time, event, reports, *inputs, np.array(list(map(_checksum, self.images)))]

    def where(self, chosen: np.ndarray) -> Studies:
        return self.take(np.flatnonzero(chosen))

    @property
    def has_image(self) -> np.ndarray:
        return np.array([image is not None for image in self.images], dtype=bool)

    @property
    def has_boxes(self) -> np.ndarray:
        return np.isfinite(self.boxes).any(axis=(1, 2))

    @property
    def has_report(self) -> np.ndarray:
        return (self.sections != "").any(axis=1) & self.has_image

    @property
    def has_outcome(self) -> np.ndarray:
        return ~np.isnan(self.time)

    @property
    def available(self) -> dict[str, np.ndarray]:
        return {"image": self.has_image, **super().available}


def _checksum(image: Path | None) -> int:
    """Of a file's first block, which tells it from any other."""
    if image is None:
        return 0
    with image.open("rb") as file:
        return zlib.crc32(file.read(2**14))


def embed_sections(
    texts: list[str],
    encoder: TextEncoder,
    schema: Schema,
    store: FeatureStore,
    device: torch.device,
) -> dict[str, np.ndarray]:
    """A vector for each text. `schema` remembers the encoder, so that another one is refused."""
    context = Context("sentences", store, device)
    bags = Text("", encoder).vectors({text: [text] for text in texts}, schema, context)
    return {text: bag.mean(axis=0) for text, bag in bags.items()}


class PixelCache:
    """Images for training, read when first asked for, and kept while there is room."""

    def __init__(self, paths: np.ndarray, size: int) -> None:
        self.paths, self.size = paths, size
        self._kept: dict[int, torch.Tensor] = {}

    def __getitem__(self, rows: np.ndarray) -> torch.Tensor:
        fresh = {}
        if unread := [row for row in rows if row not in self._kept]:
            fresh = dict(zip(unread, read_images(self.paths[unread], self.size), strict=True))
        if len(self._kept) * self.size**2 < _CACHE_BYTES:
            self._kept |= fresh
        return torch.stack([fresh[row] if row in fresh else self._kept[row] for row in rows])


def read_images(paths: list[Path] | np.ndarray, size: int) -> torch.Tensor:
    """8-bit `[image, size, size]`. Decoders release the interpreter, so threads overlap."""
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return torch.from_numpy(np.stack(list(pool.map(lambda p: read_radiograph(p, size), paths))))
