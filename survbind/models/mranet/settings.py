"""The sizes and training settings of MRANet's parts."""

from dataclasses import dataclass, field
from typing import Literal

from survbind.encoders import ResNet
from survbind.models.mranet.detector import DetectorSettings
from survbind.radiology.regions import REGIONS, SECTIONS

BoxSource = Literal["detector", "table", "template"]
GLOBAL = len(REGIONS)
"""The whole image, as a thirtieth region."""


def _default_groups() -> dict[str, list[int]]:
    return {
        "lungs": [0, 1, 2, 3, 4, 5, 7, 8, 9, 10, 11, 12, 13, 15],
        "pleura": [0, 6, 8, 14],
        "heart": [16, 20, 21, 22, 23, 24, 26, 27],
        "bones": [17, 18, 19, GLOBAL],
        "impression": [GLOBAL],
    }


@dataclass(frozen=True)
class Schedule:
    """How long and how fast a stage trains, with AdamW. A null `batch_size` is the whole cohort."""

    epochs: int
    batch_size: int | None
    learning_rate: float


@dataclass(frozen=True)
class SurvivalSettings:
    """Survival attention and fusion.

    Args:
        width: Of the survival attention, and of each modality's survival encoder.
        heads: Of the survival attention.
        linear: Whether fusion only corrects a ridge Cox model of the clinical values and the mean
            image feature, as far as the validation patients bear out.
        findings: Whether that model also takes the findings that the image seems to show, from a
            probe that the training reports teach.
        dropout: In the survival encoders.
        epochs: Of the image risk stage and of the fusion stage. Validation chooses among them.
        batch_size: Patients in a risk set. Null is the whole cohort.
        learning_rate: Of AdamW.
    """

    width: int = 128
    heads: int = 8
    linear: bool = True
    findings: bool = True
    dropout: float = 0.3
    epochs: int = 15
    batch_size: int | None = 128
    learning_rate: float = 5e-4

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise ValueError("the survival width must be a multiple of its heads")


@dataclass(frozen=True)
class ReportSettings:
    """The region and sentence encoders, and the decoder.

    Args:
        decoder: A GPT-2 model's hub name or folder. It stays frozen.
        half_precision: Whether the decoder's matrices are in half precision where that is faster.
            False keeps them in float32, whatever the trainer's precision.
        groups: The regions, by number, that each section describes. 29 is the whole image.
        scale_width: Of each of a region's five scales.
        multi_scale: Whether to use all five scales, or the last alone.
        survival_attention: Whether sentences see the survival attention's feature.
        width: Of a sentence's feature.
        slots: The keys and values that the sentence's feature adds to each decoder layer.
        findings: Whether each section is told which findings were predicted for the image.
        abnormal_weight: The weight in the loss of a section that names a finding.
        adapt_head: Whether to write only tokens that five training patients' reports have, with a
            trained correction to their logits. It is faster, and cannot spell out a rare name.
        dropout: On the region features.
        beams: 1 is greedy search.
        max_tokens: In a section.
        loops: Whether a section may repeat a token at once, or any three in a row.
        edit: Whether to take out placeholders such as XXXX, and each sentence that repeats another
            or denies its finding.
        epochs: Validation chooses among them.
        batch_size: Studies in a step.
        learning_rate: Of AdamW.
    """

    decoder: str = "distilbert/distilgpt2"
    half_precision: bool = True
    groups: dict[str, list[int]] = field(default_factory=_default_groups)
    scale_width: int = 16
    multi_scale: bool = True
    survival_attention: bool = True
    width: int = 256
    slots: int = 4
    findings: bool = True
    abnormal_weight: float = 2.0
    adapt_head: bool = True
    dropout: float = 0.3
    beams: int = 4
    max_tokens: int = 64
    loops: bool = False
    edit: bool = True
    epochs: int = 5
    batch_size: int = 8
    learning_rate: float = 2e-3

    def __post_init__(self) -> None:
        regions = {region for group in self.groups.values() for region in group}
        if (
            set(self.groups) != set(SECTIONS)
            or not all(self.groups.values())
            or not regions <= set(range(GLOBAL + 1))
        ):
            raise ValueError(f"groups must give regions from 0 to 29 for each of {SECTIONS}")
        if min(self.slots, self.beams, self.max_tokens) < 1:
            raise ValueError("slots, beams and max_tokens must be at least 1")


@dataclass(frozen=True)
class Settings:
    backbone: ResNet
    detector: DetectorSettings = field(default_factory=DetectorSettings)
    reports: ReportSettings = field(default_factory=ReportSettings)
    survival: SurvivalSettings = field(default_factory=SurvivalSettings)
    boxes: BoxSource = "template"
