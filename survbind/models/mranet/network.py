"""MRANet's parts, and how an image passes through them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from survbind.data.bags import Bags
from survbind.data.chest.studies import Studies
from survbind.data.patients import Input, Patients
from survbind.models.fitted import Mean
from survbind.models.layout import Layout
from survbind.models.linear import ALL_TERMS, LinearRisk
from survbind.models.mranet.decoder import Decoder
from survbind.models.mranet.findings import TAGS, FindingProbe
from survbind.models.mranet.language import LanguageModel
from survbind.models.mranet.regional import linear_activation
from survbind.models.mranet.risk import Fusion, SurvivalAttention
from survbind.models.mranet.sentences import RegionEncoder, SentenceEncoder
from survbind.models.mranet.settings import Settings
from survbind.models.mranet.viewer import Sight, Viewer
from survbind.models.prediction import BaselineHazard, Prediction
from survbind.models.recalibration import Blend
from survbind.models.records import RecordEncoder
from survbind.models.time_effects import TimeEffects
from survbind.radiology.regions import REGIONS, SECTIONS


@dataclass(frozen=True)
class Reading:
    """What the trained image parts make of some images. A part that was not trained gives None."""

    tokens: Tensor
    risk: Tensor | None = None
    regions: Tensor | None = None
    sentences: Tensor | None = None


class MRANetwork(Viewer):
    """The parts that read what the backbone saw: for risk, for the report, and their fusion."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.language = LanguageModel(settings.reports.decoder, settings.reports.half_precision)

    @property
    def layout(self) -> Layout:
        return self.plan.get("fusion", {}).get("layout", {})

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
        sections: list[int],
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
        self.time_effects = TimeEffects()
        self.typical = Mean(len(REGIONS))  # each region's activation by normal anatomy alone
        self.blend, self.baseline = Blend(), BaselineHazard()
        self.fusion = Fusion(inputs, survival.width, survival.dropout)
        return [self.fusion]

    @torch.no_grad()
    def predict(self, studies: Studies) -> Prediction:
        sight = self.look(studies)
        readings, pooled = self.eval().summarise(sight)
        output = self.fusion(*self.fusion_inputs(studies, readings)).cpu().double().numpy()
        linear = self.time_effects(self.linear, self.with_findings(pooled, sight))
        log_ratio = self.blend(linear[:, 0], output[:, None])
        return self.baseline.predict(log_ratio)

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
        stated = torch.from_numpy(tags).to(self.device, non_blocking=True)
        sentences = self.sentences(regions, reading.risk, stated)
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


def for_fusion(reading: Reading) -> dict[str, Tensor]:
    """The text input is the five image-to-text features, never a report's embedding."""
    text = None if reading.sentences is None else reading.sentences.flatten(1)
    return {
        name: value
        for name, value in (("image", reading.risk), ("text", text))
        if value is not None
    }
