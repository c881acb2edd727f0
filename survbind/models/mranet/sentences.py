"""From region features to one feature for each section of the report."""

from itertools import chain

import torch
from torch import Tensor, nn

from survbind.models.mranet.features import scale_widths
from survbind.models.mranet.findings import TAGS
from survbind.models.mranet.settings import ReportSettings
from survbind.radiology.regions import SECTIONS


class RegionEncoder(nn.Module):
    """Projects each scale of each region and joins them. The whole image is the last region."""

    def __init__(self, channels: int, settings: ReportSettings) -> None:
        super().__init__()
        self.widths = scale_widths(channels)
        used = self.widths if settings.multi_scale else self.widths[-1:]
        self.width = len(self.widths) * settings.scale_width
        self.scales = nn.ModuleList(nn.Linear(width, self.width // len(used)) for width in used)
        self.whole = nn.Linear(channels, self.width)

    def forward(self, regions: Tensor, tokens: Tensor) -> Tensor:
        parts = regions.split(self.widths, dim=2)[-len(self.scales) :]
        # Normalised, as the five scales of a frozen backbone differ in size by orders of magnitude.
        local = [scale(_normalised(part)) for scale, part in zip(self.scales, parts, strict=True)]
        whole = self.whole(_normalised(tokens.mean(1, keepdim=True)))
        return torch.cat([torch.cat(local, dim=2), whole], dim=1)


class SentenceEncoder(nn.Module):
    """For each section, a local embedding plus a risk embedding, then two shared embedders."""

    grouped: Tensor

    def __init__(self, region_width: int, risk_width: int | None, settings: ReportSettings) -> None:
        super().__init__()
        width = settings.width
        groups = [settings.groups[name] for name in SECTIONS]
        self.sizes = list(map(len, groups))
        # A buffer, since a GPU would wait for a list of indices to be copied.
        self.register_buffer("grouped", torch.tensor(list(chain(*groups))), persistent=False)
        self.dropout = nn.Dropout(settings.dropout)
        self.local = nn.ModuleList(nn.Linear(size * region_width, width) for size in self.sizes)
        self.risk = nn.Linear(risk_width, len(SECTIONS) * width) if risk_width else None
        self.region_to_sentence = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.GELU()
        )
        self.image_to_text = nn.Linear(width, width)
        self.tags = self.sections = None
        if settings.findings:
            self.sections = nn.Parameter(torch.randn(len(SECTIONS), width))
            self.tags = nn.Parameter(torch.randn(len(TAGS), width))

    def forward(self, regions: Tensor, risk: Tensor | None, tags: Tensor) -> Tensor:
        """`tags[study, section, tag]` marks the findings that each section is to state."""
        regions = self.dropout(regions)
        pairs = zip(self.local, self.grouped.split(self.sizes), strict=True)
        summed = torch.stack([embed(regions[:, group].flatten(1)) for embed, group in pairs], dim=1)
        if self.risk is not None and risk is not None:
            summed = summed + self.risk(_normalised(risk)).unflatten(1, (len(SECTIONS), -1))
        sentences = self.image_to_text(self.region_to_sentence(summed))
        if self.tags is None:
            return sentences
        return sentences + self.sections + tags.to(self.tags.dtype) @ self.tags


def _normalised(values: Tensor) -> Tensor:
    return nn.functional.layer_norm(values, values.shape[-1:])
