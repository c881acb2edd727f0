"""What a rival network is given: every modality as bags of standardised vectors."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from survbind.data.bags import PackedBags
from survbind.data.patients import Input, Records
from survbind.models.fitted import inverse_spread, module_list
from survbind.models.layout import InputLayout, Layout, is_table
from survbind.models.records import RecordEncoder, training_vectors
from survbind.models.survbind.projection import PrincipalProjection


class Standardisation(nn.Module):
    """Gives each feature zero mean and unit variance."""

    centre: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def fit(self, vectors: np.ndarray, centre: np.ndarray, patients: int) -> None:
        # To two digits, since the exact spread of all vectors could single out a larger bag.
        spread = np.array([float(f"{own:.2g}") for own in vectors.std(0, dtype=np.float64)])
        self.centre.copy_(torch.from_numpy(centre))
        self.scale.copy_(torch.from_numpy(inverse_spread(spread, centre)))

    def forward(self, vectors: Tensor) -> Tensor:
        return (vectors - self.centre) * self.scale


class StandardInputs(nn.Module):
    """A table's row becomes a bag of one vector. `components` is as in SurvBind's network."""

    def __init__(self, layout: Layout, components: int | None) -> None:
        super().__init__()
        self.layout, self.components = layout, components
        self.tables = {name: RecordEncoder() for name, entry in layout.items() if is_table(entry)}
        self.table_encoders = module_list(self.tables.values())

    def create_scalers(self) -> list[int]:
        """Give each modality's width, which the fitted table encoders decide."""
        self.scalers = module_list(self._scaler(name, entry) for name, entry in self.layout.items())
        return [scaler.width for scaler in self.scalers]

    def fit_tables(self, training: Mapping[str, Records]) -> None:
        for name, table in self.tables.items():
            table.fit(training[name])

    def fit_scalers(self, training: Mapping[str, Input]) -> None:
        for (name, entry), scaler in zip(self.layout.items(), self.scalers, strict=True):
            # Clinical columns are standardised already, and a rare category must stay small.
            if entry["kind"] != "clinical":
                scaler.fit(*training_vectors(training[name].values, self.tables.get(name)))

    def forward(
        self, inputs: Mapping[str, PackedBags | Records], chosen: np.ndarray
    ) -> list[PackedBags]:
        """The bags of the patients who are marked in `chosen`."""
        scaled = []
        for name, scaler in zip(self.layout, self.scalers, strict=True):
            values, device = inputs[name], scaler.centre.device
            if isinstance(values, Records):
                bags = self.tables[name].pack(values.take(chosen)).to(device)
            else:
                bags = _take(values.to(device), chosen)
            scaled.append(PackedBags(scaler(bags.vectors), bags.owner, bags.present, bags.places))
        return scaled

    def _scaler(self, name: str, entry: InputLayout) -> Standardisation | PrincipalProjection:
        width = self.tables[name].width if name in self.tables else entry["width"]
        if self.components and entry["kind"] != "clinical":
            return PrincipalProjection(width, self.components)
        return Standardisation(width)


def _take(bags: PackedBags, chosen: np.ndarray) -> PackedBags:
    if chosen.all():
        return bags
    kept = torch.from_numpy(chosen).to(bags.owner.device)
    rows = kept[bags.owner].nonzero()[:, 0]
    return PackedBags(
        bags.vectors.index_select(0, rows),
        (kept.cumsum(0) - 1)[bags.owner[rows]],
        bags.present[kept],
        None if bags.places is None else bags.places[rows.cpu().numpy()],
    )
