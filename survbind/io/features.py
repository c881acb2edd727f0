"""Bags of feature vectors, as CLAM, TRIDENT, STAMP and plain scripts save them."""

import pickle
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch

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


def write_features(path: Path, bag: np.ndarray) -> None:
    with atomic_path(path) as scratch, h5py.File(scratch, "w") as file:
        file["features"] = bag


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
