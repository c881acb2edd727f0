"""Signs of leakage that only the user can judge."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.stats import fisher_exact

from survbind.cautions import caution
from survbind.data import CohortDataModule, Columns, Text
from survbind.data.base import TableDataModule
from survbind.data.cohort import loose_id
from survbind.data.modalities.columns import ASSAY_WIDTH
from survbind.data.modalities.text import read_documents
from survbind.data.patients import MISSING_CATEGORY
from survbind.data.shared_files import SHORT_REPORT
from survbind.io.headers import names_an_outcome
from survbind.io.tables import column_key

_FALSE_ALARMS = 0.01
_MOST_DESCRIBED = 5


def warn_of_likely_leakage(data: TableDataModule) -> None:
    _respelled_ids(data)
    _outcome_names(data)
    _informative_gaps(data)
    if isinstance(data, CohortDataModule):
        _repeated_reports(data)


def _respelled_ids(data: TableDataModule) -> None:
    ids = pd.Series(sorted(set(data.cohort.ids) - {""}))
    loose = ids.map(loose_id)
    if alike := list(ids[loose.duplicated(keep=False)].groupby(loose).agg(list)):
        found = "differ only in case or leading zeros count as separate patients"
        listed = "; ".join(" and ".join(own) for own in alike[:10])
        caution(
            f"{data.table}: ids that {found}: {listed}. If they are one person, write the id in "
            "one way.",
            f"Some ids that {found}.",
        )


def _clinical_columns(data: TableDataModule) -> Iterator[tuple[str, list[str]]]:
    for name, modality in data.modalities.items():
        if isinstance(modality, Columns) and name in data.use and "numeric" in data.schemas[name]:
            columns = modality.names(data.schemas[name])
            if len(columns) <= ASSAY_WIDTH:
                yield name, columns


def _outcome_names(data: TableDataModule) -> None:
    refused = set(map(column_key, data.endpoint.columns))
    for name, columns in _clinical_columns(data):
        for column in columns:
            if names_an_outcome(column) and column_key(column) not in refused:
                caution(
                    f"Column '{column}', an input of '{name}', is named like an outcome. That is "
                    "leakage, unless it was known at baseline: remove it from the inputs."
                )


def _informative_gaps(data: TableDataModule) -> None:
    """Fisher's test of each modality and column, with Bonferroni's correction."""
    patients = data.patients
    gaps = {f"modality '{name}'": ~has for name, has in patients.available.items()}
    for name, columns in _clinical_columns(data):
        records = patients.records[name]
        missing = np.hstack([np.isnan(records.numbers), records.categories == MISSING_CATEGORY])
        # A modality that could not be read has no columns of its own.
        for column, own in zip(columns, missing.T, strict=False):
            if (own & records.present).any():
                gaps[f"column '{column}'"] = own
    known = ~np.isnan(patients.time)
    event = patients.event[known]
    gaps = {what: gap[known] for what, gap in gaps.items() if 0 < gap[known].sum() < len(event)}
    found = []
    for what, gap in gaps.items():
        cells = [[event[part].sum(), (~event[part]).sum()] for part in (gap, ~gap)]
        if (chance := fisher_exact(cells).pvalue) < _FALSE_ALARMS / len(gaps):
            found.append((chance, what, gap))
    found.sort(key=lambda own: (own[1].startswith("column"), own[0]))
    # The page gets no counts, which may be of a few patients.
    shareable = (
        "Whether a value was recorded predicts the event. Part of the score may reflect the gaps "
        f"of {', '.join(what for _, what, _ in found[:_MOST_DESCRIBED])}"
        f"{', and of more' * (len(found) > _MOST_DESCRIBED)}."
    )
    for _, what, gap in found[:_MOST_DESCRIBED]:
        caution(
            f"Missingness predicts the event: {event[gap].sum()} of the {gap.sum()} patients who "
            f"lack {what} had it ({event[gap].mean():.0%}), against {event[~gap].mean():.0%} of "
            "the rest. That is leakage if the outcome decided what was recorded.",
            shareable,
        )
    if rest := [what.removeprefix("column ") for _, what, _ in found[_MOST_DESCRIBED:]]:
        caution(f"So do the gaps of {len(rest)} more: {', '.join(rest)}.", shareable)


def _repeated_reports(data: CohortDataModule) -> None:
    for name, table in data.tables.items():
        modality = data.modalities[name]
        if not isinstance(modality, Text) or modality.column not in table:
            continue
        owners: dict[str, set[str]] = {}
        for id_, texts in zip(data.cohort.ids, read_documents(table, modality.column), strict=True):
            for text in (text for text in texts if len(text) > SHORT_REPORT):
                owners.setdefault(" ".join(text.split()), set()).add(id_)
        if shared := [sorted(ids) for ids in owners.values() if len(ids) > 1]:
            found = f"{name}: two patients or more have the same long text"
            meaning = (
                "That is leakage if it is one patient's report, and harmless if it is a form that "
                "was filled in alike."
            )
            listed = "; ".join(", ".join(ids[:8]) for ids in shared[:10])
            caution(f"{found}: {listed}. {meaning}", f"{found}. {meaning}")
