"""A ridge Cox model over all modalities, with a penalty for each term."""

from collections.abc import Mapping, Sequence

import numpy as np
from torch import nn

from survbind.data.patients import Patients
from survbind.models.fitted import module_list
from survbind.models.layout import Layout
from survbind.models.linear_terms import Assay, Bends, Clinical, MeanVector, Term, Words
from survbind.survival.cox import CoxRegression

Terms = Mapping[str, Sequence[type[Term]]]
ALL_TERMS: Terms = {
    "features": [MeanVector],
    "text": [MeanVector, Words],
    "assay": [Assay],
    "clinical": [Clinical, Bends],
}


class LinearRisk(nn.Module):
    """Log hazard ratios: a column for the fit to all training patients, then one a member."""

    def __init__(self, layout: Layout, terms: Terms = ALL_TERMS) -> None:
        super().__init__()
        self.modalities = list(layout)
        self.terms = module_list(
            term(name) for name, entry in layout.items() for term in terms.get(entry["kind"], [])
        )

    def fit(
        self,
        training: Patients,
        held_out: np.ndarray | None = None,
        counted: np.ndarray | slice = slice(None),
    ) -> None:
        """Fit the terms' features to all of `training`, and their weights to its outcomes.

        Args:
            training: The patients.
            held_out: `[patient, member]`, which keeps an outcome from a member's weights.
            counted: The patients whose outcomes the first fit sees. The default is all.
        """
        if not self.terms:
            return
        designs, bases = zip(
            *(t.design(training.inputs[t.modality]) for t in self.terms), strict=True
        )
        widths = [basis.shape[1] for basis in bases]
        design, block = np.hstack(designs), np.repeat(np.arange(len(widths)), widths)
        typical = np.array([t.typical_penalty(w) for t, w in zip(self.terms, widths, strict=True)])
        confidence = np.array([term.confidence for term in self.terms])

        everyone = CoxRegression(design[counted], training.time[counted], training.event[counted])
        overall, penalty = everyone.fit_by_evidence(block, typical, confidence)
        fits = [overall]
        if held_out is not None:
            fits += [
                CoxRegression(design[own], training.time[own], training.event[own]).fit(
                    penalty, overall
                )
                for own in ~held_out.T
            ]
        weights = np.stack(fits, axis=1)
        for position, (term, basis) in enumerate(zip(self.terms, bases, strict=True)):
            term.weights = basis @ weights[block == position]

    def forward(self, patients: Patients) -> np.ndarray:
        return self.by_modality(patients).sum(axis=-1)

    def by_modality(self, patients: Patients) -> np.ndarray:
        """The same, with a last axis for each modality's part."""
        fits = max((term.weights.shape[1] for term in self.terms), default=1)
        parts = np.zeros((len(patients), fits, len(self.modalities)))
        for term in self.terms:
            parts[..., self.modalities.index(term.modality)] += term.scores(
                patients.inputs[term.modality]
            )
        return parts
