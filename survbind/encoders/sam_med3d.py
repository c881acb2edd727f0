"""SAM-Med3D, from its makers' checkpoint."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from survbind.encoders.store import content_key
from survbind.encoders.tiles import Precision
from survbind.encoders.vit3d import Vit3d
from survbind.encoders.volumes import WINDOW, VolumeEncoder, VolumeModel, Window
from survbind.encoders.weights import fingerprint, model_file, read_checkpoint
from survbind.errors import InputError
from survbind.precision import fast_dtype

_CHECKPOINT = "sam_med3d_turbo.pth"
_PREFIX = "image_encoder."


class SamMed3D(VolumeEncoder):
    """The spatial mean of SAM-Med3D's image embedding: 384 numbers for a window.

    Args:
        model: A checkpoint of the `vit_b_ori` variant, or the folder or hub model that holds
            `sam_med3d_turbo.pth`.
        precision: `auto` is half precision on hardware that gains by it, and float32 elsewhere.
    """

    def __init__(self, model: str = "blueyo0/SAM-Med3D", precision: Precision = "auto") -> None:
        self.model = model
        self.precision = precision

    def key(self) -> str:
        weights = fingerprint(model_file(self.model, _CHECKPOINT))
        return content_key([type(self).__name__, self.precision, weights])

    def load(self, device: torch.device) -> VolumeModel:
        dtype = fast_dtype(device) if self.precision == "auto" else torch.float32
        network = _read_network(model_file(self.model, _CHECKPOINT))
        # Norms and the running sum of the blocks stay in float32.
        for layer in network.modules():
            if isinstance(layer, nn.Linear | nn.Conv3d):
                layer.to(dtype)
        return partial(_encode, network.to(device), dtype)


def _read_network(file: Path) -> Vit3d:
    try:
        saved = read_checkpoint(file)["model_state_dict"]
        state = {k.removeprefix(_PREFIX): v for k, v in saved.items() if k.startswith(_PREFIX)}
        channels, width = state["neck.0.weight"].shape[:2]
        with torch.device("meta"):
            network = Vit3d(width, width // state["blocks.0.attn.rel_pos_d"].shape[1], channels)
        network.load_state_dict(state, assign=True)
    except (LookupError, RuntimeError) as error:
        raise InputError(
            f"{file} does not hold all the weights of SAM-Med3D's vit_b_ori ({str(error)[:300]}). "
            f"Give {_CHECKPOINT}, downloaded in full."
        ) from error
    return network.float().eval().requires_grad_(False)


def _encode(
    network: Vit3d, dtype: torch.dtype, voxels: Tensor, windows: list[Window]
) -> Iterator[tuple[Window, np.ndarray]]:
    crops = ((window, crop) for window in windows if (crop := _z_score(voxels[window])) is not None)
    while batch := list(islice(crops, 1 if voxels.is_cpu else 8)):
        kept, inputs = zip(*batch, strict=True)
        with torch.autocast(voxels.device.type, dtype, enabled=dtype != torch.float32):
            vectors = network(torch.stack(inputs)).mean(dim=(1, 2, 3))
        yield from zip(kept, vectors.cpu().numpy(), strict=True)


def _z_score(crop: Tensor) -> Tensor | None:
    """As in its training: padded with zeros, and then standardised by the voxels above 0."""
    positive = crop[crop > 0]
    if len(positive) < 2:
        return None
    deviation, mean = torch.std_mean(positive)
    margins = [n for side in crop.shape[::-1] for n in (0, WINDOW - side)]
    return (functional.pad(crop, margins) - mean) / deviation if deviation > 1e-4 * mean else None
