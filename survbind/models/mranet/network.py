"""MRANet's parts, and how an image passes through them."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from survbind.data.bags import Bags
from survbind.data.chest.studies import Studies, read_images
from survbind.data.patients import Input, Patients
from survbind.encoders import ResNet
from survbind.errors import InputError
from survbind.models.linear import ALL_TERMS, LinearRisk
from survbind.models.mranet.completer import RegionCompleter
from survbind.models.mranet.decoder import Decoder
from survbind.models.mranet.detector import DetectorSettings, RegionDetector
from survbind.models.mranet.features import ImageFeatures, encode_images
from survbind.models.mranet.findings import TAGS, FindingProbe
from survbind.models.mranet.language import LanguageModel
from survbind.models.mranet.regional import TypicalActivation
from survbind.models.mranet.risk import Fusion, SurvivalAttention
from survbind.models.mranet.sentences import RegionEncoder, SentenceEncoder
from survbind.models.mranet.settings import ReportSettings, SurvivalSettings
from survbind.models.prediction import BaselineHazard
from survbind.models.recalibration import Blend
from survbind.models.records import RecordEncoder
from survbind.radiology.regions import REGIONS, SECTIONS
from survbind.radiology.template import TEMPLATE

BoxSource = Literal["detector", "table", "template"]


@dataclass(frozen=True)
class Settings:
    backbone: ResNet
    detector: DetectorSettings
    reports: ReportSettings
    survival: SurvivalSettings
    boxes: BoxSource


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


@dataclass(frozen=True)
class Reading:
    """What the trained image parts make of some images. A part that was not trained gives None."""

    tokens: Tensor
    risk: Tensor | None = None
    regions: Tensor | None = None
    sentences: Tensor | None = None


class MRANetwork(nn.Module):
    """Each stage adds its parts. `plan` records their sizes, so that they can be made again."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.language = LanguageModel(settings.reports.decoder, settings.reports.half_precision)
        self.plan: dict[str, dict[str, Any]] = {}
        self.backbone_key: str | None = None
        self.register_buffer("_here", torch.empty(0), persistent=False)
        self._located: dict[tuple[Any, bytes], tuple[np.ndarray, np.ndarray]] = {}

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

    def _add_image_risk(self, channels: int) -> list[nn.Module]:
        survival = self.settings.survival
        self.attention = SurvivalAttention(channels, survival.width, survival.heads)
        self.image_risk = nn.Linear(survival.width, 1)
        return [self.attention, self.image_risk]

    def _add_reports(
        self,
        channels: int,
        shape: dict[str, int],
        vocabulary: list[int] | None,
        text: int,
        key: str,
    ) -> list[nn.Module]:
        reports = self.settings.reports
        guided = "image_risk" in self.plan and reports.survival_attention
        self.regions = RegionEncoder(channels, reports)
        risk_width = self.settings.survival.width if guided else None
        self.sentences = SentenceEncoder(self.regions.width, risk_width, reports)
        self.decoder = Decoder(self.language, shape, reports.width, reports.slots, vocabulary)
        self.probe = FindingProbe() if reports.findings else None
        self.text_to_text = nn.Linear(text, reports.width) if text else nn.Identity()
        return [self.regions, self.sentences, self.decoder, self.text_to_text]

    def _add_fusion(self, layout: dict[str, Any], inputs: dict[str, int]) -> list[nn.Module]:
        survival = self.settings.survival
        self.records = RecordEncoder() if "clinical" in layout else None
        self.linear = LinearRisk(layout, ALL_TERMS if survival.linear else {})
        self.typical = TypicalActivation()
        self.blend, self.baseline = Blend(), BaselineHazard()
        self.fusion = Fusion(inputs, survival.width, survival.dropout)
        return [self.fusion]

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
        features = encode_images(self.settings.backbone, images, boxes, studies.store, self.device)
        return Sight(studies, imaged, boxes, sources, features)

    def read(self, sight: Sight, images: np.ndarray, tags: np.ndarray | None = None) -> Reading:
        """`tags` are given in training alone. Nothing else of a report ever comes here."""
        tokens = sight.features.tokens(images, self.device)
        reading = Reading(tokens, self.attention(tokens) if "image_risk" in self.plan else None)
        if "reports" not in self.plan:
            return reading
        if tags is None:
            tags = np.zeros((len(images), len(SECTIONS), len(TAGS)), dtype=bool)
            tags = tags if self.probe is None else self.probe(sight.features, images)
        regions = self.regions(sight.features.regions(images, self.device), tokens)
        if torch.is_grad_enabled():
            regions.requires_grad_()  # for Grad-CAM, when all weights are frozen
        sentences = self.sentences(regions, reading.risk, torch.from_numpy(tags).to(self.device))
        return replace(reading, regions=regions, sentences=sentences)

    def fusion_inputs(
        self, studies: Studies, readings: dict[str, Tensor]
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Each input for every study, and who has it, from `readings` of those with an image."""
        given = {name: (values, studies.has_image) for name, values in readings.items()}
        if self.records is not None:
            records = studies.records["clinical"]
            given["clinical"] = torch.from_numpy(self.records.encode(records)), records.present
        inputs, present = {}, {}
        for name, width in self.plan["fusion"]["inputs"].items():
            values, has = given.get(name, (torch.zeros(0, width), studies.has_image))
            present[name] = torch.from_numpy(has).to(self.device)
            blank = torch.zeros(len(studies), width, device=self.device)
            inputs[name] = blank.index_put((present[name],), values.to(blank))
        return inputs, present

    @torch.no_grad()
    def summarise(self, sight: Sight) -> tuple[dict[str, Tensor], Patients]:
        """What fusion takes of each image, and the studies with the mean token as `image`."""
        readings = []
        bags: list[np.ndarray | None] = [None] * len(sight.studies)
        for images in sight.features.chunks():
            reading = self.read(sight, images)
            readings.append(for_fusion(reading))
            for study, mean in zip(sight.imaged[images], reading.tokens.mean(1).cpu(), strict=True):
                bags[study] = mean[None].numpy()
        joined = {name: torch.cat([r[name] for r in readings]) for name in (readings or [{}])[0]}
        known = self.plan.get("fusion", {}).get("layout", {}).get("image", {"width": 1})
        pooled = Input(Bags.gather(bags, sight.features.channels or known["width"]))
        studies = sight.studies
        return joined, Patients(
            studies.rows, studies.time, studies.event, {"image": pooled} | studies.inputs
        )

    @torch.no_grad()
    def _locate(self, images: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """All 29 boxes of each image, and where each came from."""
        source = self.settings.boxes if "completer" in self.plan else "template"
        given = given if source == "table" else np.full_like(given, np.nan)
        keys = [(image, own.tobytes()) for image, own in zip(images, given, strict=True)]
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


def for_fusion(reading: Reading) -> dict[str, Tensor]:
    """The text input is the five image-to-text features, never a report's embedding."""
    text = None if reading.sentences is None else reading.sentences.flatten(1)
    return {
        name: value
        for name, value in (("image", reading.risk), ("text", text))
        if value is not None
    }
