"""The time and event columns of a table."""

import re
from collections.abc import Sequence

import numpy as np

from survbind.io.tables import MISSING_VALUE, Table, label_key

EventCodes = Sequence[str | int | bool]


def read_outcomes(
    table: Table,
    time_column: str,
    event_column: str,
    event_values: EventCodes | None = None,
    censored_values: EventCodes | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's time, which is NaN if it has no outcome, and whether the event happened."""
    time = table.numbers(time_column)
    if (negative := time < 0).any():
        remedy = "Time counts from baseline: correct it, or remove the row."
        table.refuse(negative, time_column, "is a negative time", remedy)

    codes = np.array([label_key(cell) for cell in table.text(event_column, MISSING_VALUE)])
    if event_values is None and censored_values is None and re.search("cens", event_column, re.I):
        table.refuse(
            np.arange(len(table)) == 0,
            event_column,
            "could mean an event or its absence, in a column of this name",
            "Say which. If 1 means censored, add "
            "--data.event_values '[0]' --data.censored_values '[1]'.",
        )
    event = np.isin(codes, [label_key(code) for code in event_values or (1, True)])
    censored = np.isin(codes, [label_key(code) for code in censored_values or (0, False)])
    if (both := event & censored).any():
        remedy = "Set both --data.event_values and --data.censored_values, with no value in common."
        table.refuse(both, event_column, "is declared both an event and censoring", remedy)
    if (unknown := (codes != "") & ~event & ~censored).any():
        table.refuse(
            unknown,
            event_column,
            "is not a declared event code" if event_values else "is not 1 (event) or 0 (censored)",
            "Correct it, or declare codes with --data.event_values and --data.censored_values.",
        )

    # It is often censored patients who are left half blank, so dropping them would bias a study.
    remedy = (
        "Fill it in (last follow-up and 0, if censored), or clear both to leave the patient out."
    )
    if (no_time := np.isnan(time) & (codes != "")).any():
        table.refuse(no_time, time_column, f"gives no time for '{event_column}'", remedy)
    if (no_event := ~np.isnan(time) & (codes == "")).any():
        table.refuse(no_event, event_column, f"gives no event for '{time_column}'", remedy)
    return time, event
