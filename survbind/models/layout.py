"""Which inputs a model was built for."""

from typing import TypedDict

from survbind.data.patients import Patients, Records, Side
from survbind.privacy import FEWEST_PATIENTS

NARROW_TABLE = 50
"""A table of up to this many columns holds chosen clinical variables; a wider one is an assay."""


class InputLayout(TypedDict):
    kind: str
    width: int
    side: Side | None
    hub: bool


Layout = dict[str, InputLayout]


def layout_of(training: Patients) -> Layout:
    """The modalities that enough training patients have, each of one of four kinds."""
    layout = {}
    for name, modality in training.inputs.items():
        values = modality.values
        if isinstance(values, Records):
            width = values.numbers.shape[1] + values.categories.shape[1]
            kind = "clinical" if width <= NARROW_TABLE else "assay"
        else:
            width, kind = values.width, "features" if modality.words is None else "text"
        if modality.present.sum() >= FEWEST_PATIENTS:
            layout[name] = InputLayout(kind=kind, width=width, side=modality.side, hub=modality.hub)
    return layout


def is_table(entry: InputLayout) -> bool:
    return entry["kind"] in ("clinical", "assay")
