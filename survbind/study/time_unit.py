"""Noticing that a table counts time in another unit than the model does."""

import numpy as np

from survbind.data.base import TableDataModule
from survbind.errors import InputError
from survbind.metrics.subgroups import FEWEST_EVENTS
from survbind.models.trainable import TrainableModel
from survbind.survival.grid import exposure, follow_up

# The nearest units, weeks and months, differ by a factor of 4.3.
_FOLLOW_UP_FACTOR, _HAZARD_FACTOR = 3.5, 2.5


def require_same_time_scale(
    data: TableDataModule, model: TrainableModel, trained_follow_up: float
) -> None:
    """Refuse follow-up that is far shorter than in training and far more eventful, or the reverse.

    Either alone is common: a young cohort has short follow-up, and a sick one many events.

    Args:
        data: The loaded table.
        model: The trained model.
        trained_follow_up: How long the training patients were followed.
    """
    patients = data.patients.take(np.flatnonzero(data.patients.time > 0))
    if not (model.layout and trained_follow_up and len(patients)):
        return
    longer = follow_up(patients.time) / trained_follow_up
    if 1 / _FOLLOW_UP_FACTOR < longer < _FOLLOW_UP_FACTOR:
        return
    curves = model.predict(patients).curves
    expected = float((curves.rates * exposure(curves.edges, patients.time)).sum())
    observed = int(patients.event.sum())
    more, fewer = (observed, expected) if longer < 1 else (expected, observed)
    if more >= FEWEST_EVENTS and more > _HAZARD_FACTOR * fewer:
        unit = data.time_unit
        raise InputError(
            f"{data.table}: column '{data.time}' seems not to be in {unit}, as the model's times "
            f"are. Follow-up ends near {follow_up(patients.time):.2g}, against "
            f"{trained_follow_up:g} in training, and has {observed} events where the model expects "
            f"{expected:.0f}. Convert it. If it is in {unit}, add --data.time_unit {unit}."
        )
