"""Training the survival attention, and then the fusion, with the Cox loss."""

import numpy as np
import torch
from torch import Tensor

from survbind.data.batches import Batch
from survbind.models.distributed import whole_batch
from survbind.models.layout import layout_of
from survbind.models.mranet.findings import FindingProbe, tags_of
from survbind.models.mranet.settings import Schedule
from survbind.models.mranet.stage import Stage
from survbind.models.records import RecordEncoder
from survbind.privacy import FEWEST_PATIENTS
from survbind.radiology.regions import SECTIONS
from survbind.survival import grid
from survbind.survival.likelihoods import cox_loss


class CoxStage(Stage):
    """Each patient counts once, and a risk set spans all processes."""

    def _enough(self, eligible: np.ndarray) -> bool:
        own = self.studies.where(eligible & self.studies.has_outcome & self.workshop.trains)
        return len(own) >= FEWEST_PATIENTS and (own.event & (own.time > 0)).sum() >= 2

    def _set_examples(self, study_of: np.ndarray) -> None:
        own, trains = self.studies.take(study_of), self.workshop.trains[study_of]
        self._time, self._event = own.time, own.event
        self.training = np.flatnonzero(own.has_outcome & trains)
        if (own.event & ~trains).any():
            self.validation = np.flatnonzero(own.has_outcome & ~trains)
        survival = self.network.settings.survival
        self.schedule = Schedule(survival.epochs, survival.batch_size, survival.learning_rate)

    def _cox(self, own: Tensor, examples: np.ndarray, batch: Batch) -> dict[str, Tensor]:
        time, event = (
            torch.from_numpy(v[examples]).to(own.device, non_blocking=True)
            for v in (self._time, self._event)
        )
        return {"cox": cox_loss(whole_batch(own, batch), time, event)}


class ImageRiskStage(CoxStage):
    name = "image_risk"

    def lacks(self) -> str | None:
        return None if self._enough(self.studies.has_image) else "images with outcomes"

    def begin(self) -> None:
        sight = self.workshop.sight
        self.add_parts(channels=sight.features.channels)
        self._set_examples(sight.imaged)

    def losses(self, examples: np.ndarray, batch: Batch) -> dict[str, Tensor]:
        own, network = examples[batch.share], self.network
        tokens = self.workshop.sight.features.tokens(
            own if len(own) else examples[:1], network.device
        )
        return self._cox(
            network.image_risk(network.attention(tokens))[: len(own), 0], examples, batch
        )


class FusionStage(CoxStage):
    name = "fusion"

    def lacks(self) -> str | None:
        return None if any(map(self._enough, self.studies.available.values())) else "outcomes"

    def begin(self) -> None:
        network, settings = self.network, self.network.settings
        self._set_examples(np.arange(len(self.studies)))
        readings, self._patients = network.summarise(self.workshop.sight)
        training = self._patients.take(self.training)
        layout, records = layout_of(training), RecordEncoder()
        widths = {"image": settings.survival.width, "text": len(SECTIONS) * settings.reports.width}
        widths = {name: widths[name] for name in readings if "image" in layout}
        if "report" in layout:
            widths["text"] = layout["report"]["width"]
        if "clinical" in layout:
            # On those whom the linear path ends with: two means would give away their difference.
            records.fit(self.studies.where(self.studies.has_outcome).records["clinical"])
            widths["clinical"] = records.width

        probe, left_out = self._fit_probe() if "image" in layout else (None, None)
        self.add_parts(
            layout=layout, inputs=widths, findings=int(probe.tells.sum()) if probe else 0
        )
        network.records, network.risk_probe = records if "clinical" in layout else None, probe
        self._patients = network.with_findings(self._patients, self.workshop.sight, left_out)
        network.linear.fit(self._patients.take(self.training))
        self._linear = network.linear(self._patients)[:, 0]
        self._inputs = network.fusion_inputs(self.studies, readings)

    def losses(self, examples: np.ndarray, batch: Batch) -> dict[str, Tensor]:
        own = examples[batch.share]
        output = self._output(own)
        return self._cox(output + torch.from_numpy(self._linear[own]).to(output), examples, batch)

    @torch.no_grad()
    def end(self) -> None:
        network, sight, time, event = self.network, self.workshop.sight, self._time, self._event
        output = self._output(np.arange(len(time))).cpu().double().numpy()[:, None]
        known = np.flatnonzero(self.studies.has_outcome)
        edges = grid.hazard_edges(time[known], event[known])
        if network.settings.survival.linear:
            network.blend.weights = np.array([1.0, 0.0])
            if len(held_out := self.validation):
                paths = self._linear[held_out, None], output[held_out]
                evidence = event[self.training].sum() * self._linear[self.training].var()
                network.blend.fit(time[held_out], event[held_out], *paths, None, evidence)
            # The validation patients have made their choices, and can now add to the linear path.
            network.linear.fit(self._patients.take(known))
            network.time_effects.fit(network.linear, self._patients.take(known), edges)
            if len(sight.imaged):
                activations = [
                    network.linear_activation(sight, own) for own in sight.features.chunks()
                ]
                network.typical.mean = np.concatenate(activations).mean(axis=0)

        linear = network.time_effects(network.linear, self._patients)[:, 0]
        network.baseline.fit(time[known], event[known], network.blend(linear, output)[known], edges)

    def _fit_probe(self) -> tuple[FindingProbe | None, tuple[np.ndarray, np.ndarray] | None]:
        """Reports say far more about an image than one outcome does, so they teach its features.

        It learns from one study a patient, so that leaving a study out leaves the patient out.
        """
        studies, sight, survival = self.studies, self.workshop.sight, self.network.settings.survival
        reported = np.flatnonzero(studies.has_report)
        reported = reported[np.argsort(~studies.has_outcome[reported], kind="stable")]
        reported = np.sort(reported[np.unique(studies.patient[reported], return_index=True)[1]])
        if not (survival.linear and survival.findings and len(reported) >= FEWEST_PATIENTS):
            return None, None
        probe, images = FindingProbe(), np.searchsorted(sight.imaged, reported)
        left_out = probe.fit(sight.features, images, tags_of(studies.sections[reported]))
        return (probe, left_out) if probe.tells.any() else (None, None)

    def _output(self, rows: np.ndarray) -> Tensor:
        inputs, present = ({name: v[rows] for name, v in part.items()} for part in self._inputs)
        return self.network.fusion(inputs, present)
