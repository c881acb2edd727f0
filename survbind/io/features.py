"""Bags of feature vectors, as CLAM, TRIDENT, STAMP and plain scripts save them."""

import io
import pickle
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from survbind.errors import InputError
from survbind.io.atomic import atomic_path

_KEYS = ("features", "feats")


def read_features(path: Path) -> np.ndarray:
    """The file's vectors as float32, one a row. A slide with no tissue gives no rows."""
    suffix = path.suffix.lower()
    if suffix not in _READERS:
        raise InputError(f"{path} is not a feature file. Give one of {', '.join(_READERS)}.")
    try:
        with np.errstate(over="ignore"):
            bag = np.asarray(_READERS[suffix](path), dtype=np.float32)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path} is damaged, or holds Python objects that are unsafe to load. "
            "Save a plain tensor with torch.save, or use .npy or .h5."
        ) from error
    except (OSError, ValueError, TypeError, RuntimeError, EOFError, LookupError) as error:
        raise InputError(f"{path} cannot be read ({error}). Copy or export it again.") from error
    if bag.size == 0:
        return np.empty((0, 0), dtype=np.float32)
    if bag.ndim == 1 or (bag.ndim == 3 and len(bag) == 1):
        bag = bag.reshape(-1, bag.shape[-1])
    if bag.ndim != 2:
        raise InputError(f"{path} has shape {bag.shape}. Save it as (vectors, width).")
    if not (finite := np.isfinite(bag)).all():
        raise InputError(
            f"{path} has NaN or infinite values, first in vector {finite.all(1).argmin()}. "
            "Extract it again, in float32 if it overflowed."
        )
    return bag


def read_coords(path: Path) -> tuple[np.ndarray | None, dict[str, Any]]:
    """Where each vector came from, if the file says, and all of its attributes."""
    if _READERS.get(path.suffix.lower()) is not _read_hdf5:
        return None, {}
    with h5py.File(path, "r") as file:
        parts = [file, *(file[key] for key in (*_KEYS, "coords") if key in file)]
        attributes = {name: value for part in parts for name, value in part.attrs.items()}
        return file["coords"][()] if "coords" in file else None, attributes


def write_features(
    path: Path,
    bag: np.ndarray,
    coords: np.ndarray | None = None,
    attributes: Mapping[str, Any] | None = None,
    encoder: str | None = None,
) -> None:
    """TRIDENT's layout: `attributes` go on `coords`, and the `encoder`'s name on `features`."""
    # Built in memory, since HDF5 can crash the interpreter when the disk is full.
    image = io.BytesIO()
    with h5py.File(image, "w") as file:
        file["features"] = bag
        if encoder:
            file["features"].attrs["encoder"] = encoder
        if coords is not None:
            file["coords"] = coords
            file["coords"].attrs.update(attributes or {})
    with atomic_path(path) as scratch:
        scratch.write_bytes(image.getbuffer())


def _named_features(path: Path, entries: Mapping[str, Any]) -> Any:
    for key in _KEYS:
        if key in entries:
            return entries[key]
    raise InputError(
        f"{path} has no 'features' or 'feats', only: {', '.join(map(str, entries)) or 'nothing'}. "
        "Give the feature file, not the file of tile coordinates."
    )


def _read_hdf5(path: Path) -> np.ndarray:
    with h5py.File(path, "r") as file:
        return _named_features(path, file)[()]


def _read_torch(path: Path) -> np.ndarray:
    import torch

    content = torch.load(path, map_location="cpu", weights_only=True)
    if isinstance(content, Mapping):
        content = _named_features(path, content)
    return torch.as_tensor(content).detach().float().numpy()


_READERS: dict[str, Callable[[Path], np.ndarray]] = {
    ".h5": _read_hdf5,
    ".hdf5": _read_hdf5,
    ".pt": _read_torch,
    ".pth": _read_torch,
    ".npy": np.load,
}
SUFFIXES = tuple(_READERS)
