"""Training the region and sentence encoders to make the frozen decoder write the report."""

from collections import Counter, defaultdict

import numpy as np
import torch
from torch import Tensor

from survbind.cautions import caution
from survbind.data.chest.studies import embed_sections
from survbind.models.mranet.findings import tags_of
from survbind.models.mranet.settings import Schedule
from survbind.models.mranet.stage import MeanLossStage
from survbind.privacy import FEWEST_PATIENTS

TYPICAL_TOKENS = 50  # in a report; only sets the scale of the loss


class ReportStage(MeanLossStage):
    """Its examples are images. A section that a report omits is no target."""

    name = "reports"

    def lacks(self) -> str | None:
        return None if self._learnable() else "reports"

    def begin(self) -> None:
        network, sight, settings = self.network, self.workshop.sight, self.network.settings.reports
        reported, trains = self.studies.has_report, self.workshop.trains
        self.training, self.validation = (
            sight.images_where(reported & own) for own in (trains, ~trains)
        )
        self.schedule = Schedule(settings.epochs, settings.batch_size, settings.learning_rate)

        self._sections = self.studies.sections[sight.imaged]
        self._tags = tags_of(self._sections)
        texts = sorted(set(self._sections.ravel()) - {""})
        self.tokens = dict(
            zip(texts, network.language.encode(texts, settings.max_tokens), strict=True)
        )
        self.embeddings = self._embed(texts)
        self.add_parts(
            channels=sight.features.channels,
            shape=network.language.shape(),
            vocabulary=self._vocabulary() if settings.adapt_head else None,
            text=len(next(iter(self.embeddings.values()), ())),
            key=network.language.key(),
            sections=self._learnable(),
        )
        if network.probe is not None:
            network.probe.fit(sight.features, self.training, self._tags[self.training])
            if not network.probe.tells.any():
                caution(
                    "No finding can be told from the images, so reports may hardly depend on them. "
                    "A finding needs ten training reports that state it, in English."
                )

    def mean_losses(self, examples: np.ndarray) -> dict[str, Tensor]:
        network, tags, texts = self.network, self._tags[examples], self._sections[examples]
        written = texts != ""
        sentences = network.read(self.workshop.sight, examples, tags).sentences
        assert sentences is not None
        chosen = torch.from_numpy(np.flatnonzero(written)).to(network.device, non_blocking=True)
        features = {"from_image": sentences.flatten(0, 1)[chosen]}
        if self.embeddings:
            embedded = torch.stack([self.embeddings[text] for text in texts[written]])
            features["from_text"] = network.text_to_text(
                embedded.to(network.device, non_blocking=True)
            )

        targets = [self.tokens[text] for text in texts[written]] * len(features)
        losses = network.decoder(torch.cat(list(features.values())), targets).view(
            len(features), -1
        )
        weights = np.where(tags[written].any(axis=1), network.settings.reports.abnormal_weight, 1)
        totals = (losses * torch.from_numpy(weights).to(losses, non_blocking=True)).sum(dim=1)
        return dict(zip(features, totals / (len(examples) * TYPICAL_TOKENS), strict=True))

    def _learnable(self) -> list[int]:
        """The sections that enough reports have. Any other would be made up, and is left empty."""
        own = self.studies.where(self.studies.has_report & self.workshop.trains)
        patients = [set(own.patient[texts != ""]) for texts in own.sections.T]
        return [section for section, who in enumerate(patients) if len(who) >= FEWEST_PATIENTS]

    def _embed(self, texts: list[str]) -> dict[str, Tensor]:
        """The frozen text encoder's vector for each section, for LLM alignment."""
        if (encoder := self.workshop.text_encoder) is None:
            return {}
        vectors = embed_sections(texts, encoder, {}, self.studies.store, self.network.device)
        return {text: torch.from_numpy(vector) for text, vector in vectors.items()}

    def _vocabulary(self) -> list[int]:
        of_patient: dict[int, set[int]] = defaultdict(set)
        patients = self.studies.patient[self.workshop.sight.imaged]
        for image in self.training:
            for text in filter(None, self._sections[image]):
                of_patient[patients[image]].update(self.tokens[text])
        counts = Counter(token for tokens in of_patient.values() for token in tokens)
        common = {token for token, count in counts.items() if count >= FEWEST_PATIENTS}
        return sorted(common | {self.network.language.end})
