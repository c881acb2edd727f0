"""SurvBind's log hazard, less the average patient's, as a sum over everything that it read."""

from collections.abc import Sequence

import numpy as np

from survbind.attribution.linear import add_term, by_column
from survbind.attribution.network import Tracer
from survbind.attribution.parts import Parts
from survbind.data.bags import Bags
from survbind.data.batches import Batches
from survbind.data.patients import Input, Patients
from survbind.models import SurvBind
from survbind.survival.curves import Curves


def contributions(models: Sequence[SurvBind], patients: Patients) -> list[dict[str, Parts]]:
    """For each patient, the modalities that they have and that a model uses: the models' mean."""
    each = [_of_one_model(model, patients) for model in models]
    return [
        {
            name: Parts.mean(parts, len(models))
            for name in patients.inputs
            if (parts := [own[name] for own in by_model if name in own])
        }
        for by_model in zip(*each, strict=True)
    ]


def reference_curves(model: SurvBind) -> Curves:
    """The curve of a patient whose contributions sum to zero."""
    network = np.broadcast_to(
        model.readout.centre, (1, model.members, len(model.readout.edges) - 1)
    )
    return model.readout.curves(np.zeros((1, 1, 1)), network)


def _of_one_model(model: SurvBind, patients: Patients) -> list[dict[str, Parts]]:
    linear_weight, network_weight = model.readout.path_weights()
    linear = model.averaged_linear()
    found: list[dict[str, Parts]] = [{} for _ in range(len(patients))]
    for batch in Batches(patients):
        tracer = Tracer(model, batch)
        for name in model.layout:
            for patient, traced in tracer.trace(name, integrate=network_weight != 0):
                own = patients.inputs[name].take(np.array([patient]))
                parts = found[patient][name] = Parts.zeros(_items(own))
                for term in (term for term in linear.terms if term.modality == name):
                    add_term(parts, term, own, linear_weight)

                # The rest is the effect at the start of the path, where all vectors are alike.
                rest = traced.effect - traced.gradients.sum()
                if name in model.tables:
                    parts.network = by_column(model.tables[name], traced.gradients)
                    parts.network[-1] = rest
                else:
                    parts.network = traced.gradients + rest / len(traced.gradients)
                    parts.attention = traced.attention
                parts.network *= network_weight
                parts.modality_attention = traced.modality_attention
    return found


def _items(one: Input) -> int:
    if isinstance(one.values, Bags):
        return int(one.values.lengths[0])
    return one.values.numbers.shape[1] + one.values.categories.shape[1] + 1
