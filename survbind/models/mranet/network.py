"""MRANet's parts, and how an image passes through them."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from survbind.data.bags import Bags
from survbind.data.chest.studies import Studies, read_images
from survbind.data.patients import Input, Patients
from survbind.encoders import ResNet
from survbind.errors import InputError
from survbind.models.layout import Layout
from survbind.models.linear import ALL_TERMS, LinearRisk
from survbind.models.mranet.completer import RegionCompleter
from survbind.models.mranet.decoder import Decoder
from survbind.models.mranet.detector import DetectorSettings, RegionDetector
from survbind.models.mranet.features import ImageFeatures, encode_images
from survbind.models.mranet.findings import TAGS, FindingProbe
from survbind.models.mranet.language import LanguageModel
from survbind.models.mranet.regional import TypicalActivation, linear_activation
from survbind.models.mranet.risk import Fusion, SurvivalAttention
from survbind.models.mranet.sentences import RegionEncoder, SentenceEncoder
from survbind.models.mranet.settings import ReportSettings, SurvivalSettings
from survbind.models.prediction import BaselineHazard, Prediction
from survbind.models.recalibration import Blend
from survbind.models.records import RecordEncoder
from survbind.radiology.regions import REGIONS, SECTIONS
from survbind.radiology.template import TEMPLATE

BoxSource = Literal["detector", "table", "template"]
_Picture = tuple[str, int, bytes]  # a file, when it last changed, and some boxes


@dataclass(frozen=True)
class Settings:
    backbone: ResNet
    detector: DetectorSettings = field(default_factory=DetectorSettings)
    reports: ReportSettings = field(default_factory=ReportSettings)
    survival: SurvivalSettings = field(default_factory=SurvivalSettings)
    boxes: BoxSource = "template"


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
        self._located: dict[_Picture, tuple[np.ndarray, np.ndarray]] = {}
        self._last_encoded: tuple[object, ImageFeatures] | None = None

    @property
    def device(self) -> torch.device:
        return self.get_buffer("_here").device

    @property
    def layout(self) -> Layout:
        return self.plan.get("fusion", {}).get("layout", {})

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

    def _add_fusion(
        self, layout: dict[str, Any], inputs: dict[str, int], findings: int
    ) -> list[nn.Module]:
        survival = self.settings.survival
        self.risk_probe = FindingProbe() if findings else None
        if findings:
            layout = layout | {"findings": layout["image"] | {"width": findings}}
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
    def predict(self, studies: Studies) -> Prediction:
        sight = self.look(studies)
        readings, pooled = self.eval().summarise(sight)
        output = self.fusion(*self.fusion_inputs(studies, readings)).cpu().double().numpy()
        linear = self.linear(self.with_findings(pooled, sight))
        log_ratio = self.blend(linear[:, 0], output[:, None])
        return Prediction(self.baseline.curves(log_ratio), float(self.baseline.median_risk))

    def pooled(self, studies: Studies) -> Patients:
        """The studies with the mean token as `image`."""
        return self._with_means(self.look(studies))

    def with_findings(
        self, pooled: Patients, sight: Sight, left_out: tuple[np.ndarray, np.ndarray] | None = None
    ) -> Patients:
        """Add the findings that each image seems to show. `left_out` is from the probe's fit."""
        if (probe := self.risk_probe) is None:
            return pooled
        scores = np.zeros((len(sight.imaged), len(TAGS)))
        for images in sight.features.chunks():
            scores[images] = probe.scores(sight.features, images)
        if left_out:
            scores[left_out[0]] = left_out[1]
        bags: list[np.ndarray | None] = [None] * len(pooled)
        for study, own in zip(sight.imaged, scores[:, probe.tells], strict=True):
            bags[study] = own[None]
        findings = Input(Bags.gather(bags, probe.tells.sum()))
        return replace(pooled, inputs=pooled.inputs | {"findings": findings})

    def linear_activation(self, sight: Sight, images: np.ndarray) -> np.ndarray:
        return linear_activation(
            self.linear, self.risk_probe, sight.features, images, sight.boxes[images]
        )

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
        if (report := studies.bags.get("report")) is not None:  # given to a rival alone
            given["text"] = torch.from_numpy(report.means[report.present]), report.present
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
        readings = [for_fusion(self.read(sight, images)) for images in sight.features.chunks()]
        joined = {name: torch.cat([r[name] for r in readings]) for name in (readings or [{}])[0]}
        return joined, self._with_means(sight)

    def _with_means(self, sight: Sight) -> Patients:
        bags: list[np.ndarray | None] = [None] * len(sight.studies)
        for images in sight.features.chunks():
            means = sight.features.tokens(images, self.device).mean(1, keepdim=True).cpu().numpy()
            for study, mean in zip(sight.imaged[images], means, strict=True):
                bags[study] = mean
        known = self.layout.get("image", {"width": 1})
        pooled = Input(Bags.gather(bags, sight.features.channels or known["width"]))
        studies = sight.studies
        return Patients(
            studies.rows, studies.time, studies.event, {"image": pooled} | studies.inputs
        )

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


def for_fusion(reading: Reading) -> dict[str, Tensor]:
    """The text input is the five image-to-text features, never a report's embedding."""
    text = None if reading.sentences is None else reading.sentences.flatten(1)
    return {
        name: value
        for name, value in (("image", reading.risk), ("text", text))
        if value is not None
    }
