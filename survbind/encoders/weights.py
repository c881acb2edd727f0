"""Finding a pretrained model's files, and telling one set of weights from another."""

import argparse
import hashlib
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from survbind.encoders.store import content_key
from survbind.errors import InputError

_SETTINGS = ["*.json", "*.txt", "*.model"]
_WEIGHTS = ["*.safetensors", "*.bin"]  # in order of preference
# Plain data that training scripts save beside the weights: their options, and NumPy's floats.
_SCALAR = np.float64().__reduce__()[0]
_HARMLESS: list[Any] = [
    argparse.Namespace,
    _SCALAR,
    (_SCALAR, "numpy.core.multiarray.scalar"),
    np.dtype,
    np.dtypes.Float32DType,
    np.dtypes.Float64DType,
]


def model_folder(name: str) -> Path:
    """The folder `name`, or the local copy of that hub model, downloaded on first use."""
    if (folder := Path(name).expanduser()).is_dir():
        if not weight_files(folder):
            raise InputError(f"The encoder folder {folder} has no .safetensors or .bin weights.")
        return folder
    if name.startswith((".", "/", "~")):
        raise InputError(
            f"The encoder '{name}' is not a folder. Put it there, or say where it is with its "
            "setting, such as --data.modalities.report.encoder.model or --model.backbone.model."
        )

    from huggingface_hub import snapshot_download

    failure: object = "it has no .safetensors or .bin weights"
    # The local copy comes first: it needs no network, and does not change between runs.
    for offline in (True, False):
        for weights in _WEIGHTS:
            try:
                folder = Path(
                    snapshot_download(
                        name, allow_patterns=[*_SETTINGS, weights], local_files_only=offline
                    )
                )
            except Exception as error:  # the hub client raises its HTTP library's errors too
                failure = failure if offline else str(error).strip().splitlines()[0]
                continue
            if weight_files(folder):
                return folder
    raise InputError(
        f"The encoder '{name}' is not a folder, and could not be downloaded ({failure}). Check the "
        f"name, or run `hf download {name} --local-dir DIR` on a machine with internet access and "
        "give DIR as the encoder's `model`."
    )


def model_file(name: str, filename: str) -> Path:
    """The checkpoint `name`, or the one called `filename` in that folder or hub model."""
    path = Path(name).expanduser()
    if path.exists() or path.suffix == Path(filename).suffix:
        if not (file := path / filename if path.is_dir() else path).is_file():
            raise InputError(f"The weights {file} do not exist. Correct the encoder's `model`.")
        return file

    from huggingface_hub import hf_hub_download

    for offline in (True, False):
        try:
            return Path(hf_hub_download(name, filename, local_files_only=offline))
        except Exception as error:  # the hub client raises its HTTP library's errors too
            failure = str(error).strip().splitlines()[0]
    raise InputError(
        f"The encoder '{name}' is not a file, and could not be downloaded ({failure}). Check the "
        f"name, or run `hf download {name} {filename} --local-dir DIR` on a machine with internet "
        "access and give DIR as the encoder's `model`."
    )


def read_checkpoint(file: Path) -> dict[str, Any]:
    """A file of `torch.save` or safetensors, without running anything in it."""
    try:
        if file.suffix == ".safetensors":
            return load_file(file)
        with torch.serialization.safe_globals(_HARMLESS):
            return dict(torch.load(file, map_location="cpu", weights_only=True))
    except Exception as error:  # the unpickler raises whatever a damaged file leads it to
        raise InputError(
            f"{file} is damaged, or holds Python objects that are unsafe to load. Download it "
            "again, or save its weights alone."
        ) from error


def encoder_key(encoder: Any) -> str:
    """Changes with the weights and with every setting, but not with where the weights lie."""
    settings = {name: value for name, value in vars(encoder).items() if name != "model"}
    return content_key([type(encoder).__name__, settings, fingerprint(model_folder(encoder.model))])


def fingerprint(folder: Path) -> str:
    """A hash of the weights, configuration and vocabulary, wherever they are stored."""
    files = weight_files(folder) + [f for pattern in _SETTINGS for f in folder.glob(pattern)]
    digest = hashlib.sha256()
    for file in sorted(files):
        status = file.stat()
        digest.update(file.name.encode() + _file_hash(file, status.st_size, status.st_ctime_ns))
    return digest.hexdigest()


def weight_files(folder: Path) -> list[Path]:
    """A model's weights. A model that is one file is its own."""
    if folder.is_file():
        return [folder]
    return next((files for pattern in _WEIGHTS if (files := sorted(folder.glob(pattern)))), [])


@lru_cache
def _file_hash(file: Path, size: int, changed: int) -> bytes:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()
