"""What MRANet's rivals are given: any of the image, the true report and the clinical values."""

from dataclasses import replace
from typing import Literal, get_args

import numpy as np
import torch

from survbind.data import ChestXrayDataModule
from survbind.data.bags import Bags
from survbind.data.base import TableDataModule
from survbind.data.chest.studies import Studies, embed_sections
from survbind.data.modalities import Schema
from survbind.data.patients import Input, Patients
from survbind.encoders import TextEncoder, TransformersText
from survbind.errors import InputError
from survbind.privacy import FEWEST_PATIENTS
from survbind.radiology.regions import SECTIONS

ChestModality = Literal["image", "report", "clinical"]

_FEWEST_EVENTS = 5


def available_with_report(patients: Patients) -> dict[str, np.ndarray]:
    """Who has each modality, of which the true report is one for some of MRANet's rivals."""
    if isinstance(patients, Studies):
        return patients.available | {"report": (patients.sections != "").any(axis=1)}
    return patients.available


class ChestInputs:
    """Hides the modalities that were not chosen, and adds `report`: its sections' vectors, joined.

    `schema` remembers the text encoder, and is saved with the model.
    """

    def __init__(
        self, modalities: list[ChestModality] | None, text_encoder: TextEncoder | None
    ) -> None:
        self.modalities = list(get_args(ChestModality)) if modalities is None else modalities
        if not self.modalities:
            raise InputError("The model has no `modalities`. Name image, report or clinical.")
        self.text_encoder = text_encoder or TransformersText()
        self.schema: Schema = {}

    def configure_data(self, data: TableDataModule) -> None:
        if isinstance(data, ChestXrayDataModule):
            data.reads_reports = "report" in self.modalities

    def learnable(
        self, studies: Studies, trains: np.ndarray, fewest: int = 3 * FEWEST_PATIENTS
    ) -> list[str]:
        """The chosen modalities that at least `fewest` training patients have. One is needed."""
        available = available_with_report(studies)
        counted, events = trains & studies.has_outcome, studies.event & (studies.time > 0)
        names: list[str] = [
            name
            for name in self.modalities
            if (own := counted & available.get(name, False)).sum() >= fewest
            and events[own].sum() >= _FEWEST_EVENTS
        ]
        if not names:
            raise InputError(
                f"The model needs {fewest} training patients, with {_FEWEST_EVENTS} "
                f"events, who have one of: {', '.join(self.modalities)}. Check the column names, "
                "and --model.modalities."
            )
        return names

    def __call__(self, studies: Patients, names: list[str], device: torch.device) -> Studies:
        assert isinstance(studies, Studies)
        inputs = {name: given for name, given in studies.inputs.items() if name in names}
        if "report" in names:
            inputs["report"] = Input(self._reports(studies, device))
        images = studies.images if "image" in names else np.full(len(studies), None)
        return replace(studies, inputs=inputs, images=images)

    def _reports(self, studies: Studies, device: torch.device) -> Bags:
        vectors = {}
        if texts := sorted(set(studies.sections.ravel()) - {""}):
            vectors = embed_sections(texts, self.text_encoder, self.schema, studies.store, device)
            self.schema["width"] = len(vectors[texts[0]])
        vectors[""] = np.zeros(self.schema["width"], dtype=np.float32)
        bags = [
            np.concatenate([vectors[text] for text in sections])[None] if any(sections) else None
            for sections in studies.sections
        ]
        return Bags.gather(bags, len(SECTIONS) * self.schema["width"])
