"""Finding each image's regions, and what the frozen backbone sees in them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

from survbind.data.chest.studies import Studies, read_images
from survbind.errors import InputError
from survbind.models.mranet.completer import RegionCompleter
from survbind.models.mranet.detector import DetectorSettings, RegionDetector
from survbind.models.mranet.features import ImageFeatures, encode_images
from survbind.models.mranet.settings import Settings
from survbind.radiology.regions import REGIONS
from survbind.radiology.template import TEMPLATE

_Picture = tuple[str, int, bytes]  # a file, when it last changed, and some boxes


@dataclass(frozen=True)
class Sight:
    """The frozen view of some studies. Image `i` belongs to study `imaged[i]`."""

    studies: Studies
    imaged: np.ndarray
    boxes: np.ndarray
    sources: np.ndarray
    features: ImageFeatures

    def images_where(self, chosen: np.ndarray) -> np.ndarray:
        return np.flatnonzero(chosen[self.imaged])


class Viewer(nn.Module):
    """Each stage adds its parts. `plan` records their sizes, so that they can be made again."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.plan: dict[str, dict[str, Any]] = {}
        self.backbone_key: str | None = None
        self.register_buffer("_here", torch.empty(0), persistent=False)
        self._located: dict[_Picture, tuple[np.ndarray, np.ndarray]] = {}
        self._last_encoded: tuple[object, ImageFeatures] | None = None

    @property
    def device(self) -> torch.device:
        return self.get_buffer("_here").device

    def add(self, stage: str, **sizes: Any) -> nn.ModuleList:
        """Create a stage's parts, and give those that it trains."""
        self.plan[stage] = sizes
        if stage in ("detector", "completer"):
            self._located.clear()
        return nn.ModuleList(getattr(self, f"_add_{stage}")(**sizes)).to(self.device)

    def _add_detector(self, annotated: list[bool], settings: dict[str, Any]) -> list[nn.Module]:
        self.detector = RegionDetector(DetectorSettings(**settings), np.array(annotated))
        return [self.detector]

    def _add_completer(self) -> list[nn.Module]:
        self.completer = RegionCompleter()
        return [self.completer]

    def look(self, studies: Studies) -> Sight:
        """Find each image's regions, and run the frozen backbone on those not in the store."""
        imaged = np.flatnonzero(studies.has_image)
        images = studies.images[imaged]
        if len(imaged):
            key = self.settings.backbone.key()
            if self.backbone_key not in (None, key):
                raise InputError(
                    f"'{self.settings.backbone.model}' does not have the weights that encoded the "
                    "training images. Use the same backbone, or train again."
                )
            self.backbone_key = key
        boxes, sources = self._locate(images, studies.boxes[imaged])
        # Risks, reports and baselines are asked for in turn, of the same images.
        asked = studies.store, _pictures(images, boxes)
        if self._last_encoded is None or self._last_encoded[0] != asked:
            backbone, store = self.settings.backbone, studies.store
            self._last_encoded = asked, encode_images(backbone, images, boxes, store, self.device)
        return Sight(studies, imaged, boxes, sources, self._last_encoded[1])

    def look_together(self, studies: Studies) -> None:
        """Each process of a group looks at its share, so that `look` has nothing left to do.

        A machine with a feature store of its own still encodes the other machines' shares.
        """
        if dist.is_initialized():
            count = dist.get_world_size()
            self.look(studies.take(np.flatnonzero(studies.has_image)[dist.get_rank() :: count]))
            shares = [self._located] * count
            dist.all_gather_object(shares, self._located)
            self._located = {key: found for share in shares for key, found in share.items()}

    @torch.no_grad()
    def _locate(self, images: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """All 29 boxes of each image, and where each came from."""
        source = self.settings.boxes if "completer" in self.plan else "template"
        given = given if source == "table" else np.full_like(given, np.nan)
        keys = _pictures(images, given)
        new = np.array([row for row, key in enumerate(keys) if key not in self._located], dtype=int)
        for rows in np.split(new, range(16, len(new), 16)) if len(new) else ():
            found = given[rows]
            origin = np.where(np.isfinite(found[..., 0]), "table", "").astype(object)
            boxless = np.isnan(found).all(axis=(1, 2))
            if source != "template" and "detector" in self.plan and boxless.any():
                pixels = read_images(
                    images[rows[boxless]], self.plan["detector"]["settings"]["size"]
                )
                found[boxless] = self.detector.eval()(pixels.to(self.device)).cpu().numpy()
                origin[np.isfinite(found[..., 0]) & (origin == "")] = "detector"
            if source == "template":
                found[:], origin[:] = TEMPLATE, "template"
            else:
                found = self.completer.eval()(torch.from_numpy(found).to(self.device)).cpu().numpy()
                origin[origin == ""] = "completer"
            # Boxes are part of the feature store's key, so rounding error must not move them.
            self._located.update(
                zip([keys[r] for r in rows], zip(found.round(3), origin, strict=True), strict=True)
            )
        boxes, sources = ([self._located[key][part] for key in keys] for part in (0, 1))
        return np.array(boxes, np.float32).reshape(-1, len(REGIONS), 4), np.array(sources)


def _pictures(images: np.ndarray, boxes: np.ndarray) -> list[_Picture]:
    pairs = zip(images, boxes, strict=True)
    return [(str(image), image.stat().st_mtime_ns, own.tobytes()) for image, own in pairs]
