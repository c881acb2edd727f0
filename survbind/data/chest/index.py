"""The index study: the one row of a patient whose outcome counts."""

import numpy as np
import pandas as pd

from survbind.cautions import caution
from survbind.data.cohort import Cohort
from survbind.io.cells import NO, YES


def marked_studies(cohort: Cohort, column: str, has_outcome: np.ndarray) -> np.ndarray:
    """The rows with an outcome that `column` marks."""
    table, labels = cohort.table, cohort.table.labels(column)
    remedy = "Write 1 in the study from which the patient's time counts, and 0 in the others."
    table.forbid(~np.isin(labels, [*YES, *NO, ""]), column, "is not 1 or 0", remedy)
    marked = np.isin(labels, YES)
    again = marked & pd.Series(cohort.ids).where(marked).duplicated().to_numpy()
    table.forbid(again, column, "marks a second study of this patient", remedy)
    counted = marked & has_outcome
    if lost := len(set(cohort.ids[has_outcome]) - set(cohort.ids[counted])):
        found = f"{lost} patients do not count, as column '{column}' marks no row that has one."
        caution(f"{table.path}: the outcomes of {found} {remedy}", f"The outcomes of {found}")
    return counted


def warn_of_uncounted_events(cohort: Cohort, counted: np.ndarray) -> None:
    """Right for a fixed follow-up after each study, but not if only the last row has the event."""
    event = cohort.outcomes.event
    censored = counted & ~event & cohort.among(cohort.ids[event])
    if censored.any():
        found = (
            f"{censored.sum()} patients count as having no event, although another of their rows "
            "has one. Only the index study's outcome counts, so give it the patient's whole "
            "follow-up."
        )
        caution(f"{cohort.table.place(int(censored.argmax()), cohort.id_column)}: {found}", found)
