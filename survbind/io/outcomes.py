"""The time and event columns of a table."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from survbind import problems
from survbind.io.dates import looks_like_dates
from survbind.io.durations import unit_in_header
from survbind.io.tables import MISSING_VALUE, Table, label_key
from survbind.io.timeline import Timeline

EventCodes = Sequence[str | int | bool]

# In a column of such a name, 1 often means that there was no event.
REVERSIBLE = re.compile("cens|cnsr|alive|living|survived|survivor", re.IGNORECASE)
_WORDS = {True: ("yes", "y"), False: ("no", "n")}
# It is often censored patients who are left half blank, so dropping them would bias a study.
_FILL_IN = "Fill it in (last follow-up and 0, if censored), or clear both to leave the patient out."
_DECLARE = (
    "Correct it, or declare codes, as in --data.event_values '[dead]' "
    "--data.censored_values '[alive]'. There is --data.competing_values too."
)


@dataclass(frozen=True)
class Outcomes:
    """Each row's time, how follow-up ended, and whether anything was `given` for it at all."""

    time: np.ndarray
    event: np.ndarray
    competing: np.ndarray
    given: np.ndarray

    @classmethod
    def unknown(cls, count: int, given: bool = False) -> Outcomes:
        nobody = np.zeros(count, dtype=bool)
        return cls(np.full(count, np.nan), nobody, nobody, nobody | given)

    def take(self, rows: np.ndarray) -> Outcomes:
        return Outcomes(self.time[rows], self.event[rows], self.competing[rows], self.given[rows])

    def only(self, kept: np.ndarray) -> Outcomes:
        """The same rows, of which all others have no outcome."""
        time = np.where(kept, self.time, np.nan)
        return Outcomes(time, self.event & kept, self.competing & kept, self.given & kept)


@dataclass(frozen=True)
class Endpoint:
    """Where a table holds an outcome, and in which codes.

    Args:
        time: Each row takes the first of these that it fills: death, say, else last follow-up.
        event: With none, a row has the event unless its time is from the last `time` column.
        timeline: With none, times are plain numbers of any unit.
    """

    time: Sequence[str]
    event: str
    event_values: EventCodes | None = None
    censored_values: EventCodes | None = None
    competing_values: EventCodes | None = None
    timeline: Timeline | None = None

    @property
    def columns(self) -> list[str]:
        return [*self.time, self.event] if self.event else list(self.time)

    def read(self, table: Table) -> Outcomes:
        unknown = Outcomes.unknown(len(table), given=True)
        time, event, competing = unknown.time, unknown.event, unknown.competing
        for column in reversed(self.time):
            with problems.step():
                time = np.where(table.filled(column), self._times(table, column), time)
        with problems.step():
            event, competing = self._codes(table) if self.event else (event, competing)

        filled = np.array([table.filled(column) for column in self.time])
        timed, before_last = filled.sum(axis=0) > 0, filled[:-1].sum(axis=0) > 0
        if not self.event:
            return Outcomes(time, before_last, competing, timed)
        coded = table.filled(self.event)
        table.forbid(coded & ~timed, self.time[-1], f"gives no time for '{self.event}'", _FILL_IN)
        table.forbid(timed & ~coded, self.event, f"gives no event for '{self.time[-1]}'", _FILL_IN)
        if len(self.time) > 1:
            remedy = f"Fill it in: '{self.time[-1]}' stands in only for patients with no event."
            undated = event & timed & ~before_last
            table.forbid(undated, self.time[0], "gives no time for the event", remedy)
        return Outcomes(time, event, competing, timed | coded)

    def _times(self, table: Table, column: str) -> np.ndarray:
        line, problem = self.timeline, "is a negative time"
        if line and line.baseline and looks_like_dates(table, column):
            problem = f"is before the start date in '{line.baseline}'"
            no_start = table.filled(column) & ~table.filled(line.baseline)
            remedy = "Fill it in, or clear the outcome to leave the patient out."
            table.forbid(no_start, line.baseline, "gives no start date", remedy)
        elif line and (named := unit_in_header(column)) and named != line.unit:
            problems.report(
                f"{table.path}: column '{column}' is in {named}, by its name, but data.time_unit "
                f"is {line.unit}. Add --data.time_unit {named}, and give horizons in {named}."
            )
        time = line.elapsed(table, column) if line else table.numbers(column)
        remedy = "Time counts from baseline: correct it, or remove the row."
        table.forbid(time < 0, column, problem, remedy)
        return time

    def _codes(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        codes = np.array([label_key(cell) for cell in table.text(self.event, MISSING_VALUE)])
        declared = self.event_values is not None or self.censored_values is not None
        if not declared and REVERSIBLE.search(self.event):
            table.refuse(
                np.arange(len(table)) == 0,
                self.event,
                "could mean an event or its absence, in a column of this name",
                "Say which. If 1 means censored, add "
                "--data.event_values '[0]' --data.censored_values '[1]'.",
            )
        event = np.isin(codes, _spellings(self.event_values or (1, True)))
        censored = np.isin(codes, _spellings(self.censored_values or (0, False)))
        competing = np.isin(codes, _spellings(self.competing_values or ()))
        remedy = "Set both --data.event_values and --data.censored_values, with no value in common."
        table.forbid(
            event & censored, self.event, "is declared both an event and censoring", remedy
        )
        table.forbid(
            competing & (event | censored),
            self.event,
            "is declared a competing event, and also an event or censoring",
            "Give --data.competing_values codes of their own.",
        )
        table.forbid(
            (codes != "") & ~(event | censored | competing),
            self.event,
            "is not a declared event code" if declared else "is not 1 (event) or 0 (censored)",
            _DECLARE if self.timeline else "Write 1 or 0.",
        )
        return event, competing


def read_outcomes(
    table: Table, time_column: str, event_column: str
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's time, which is NaN if it has no outcome, and whether the event happened."""
    outcomes = Endpoint([time_column], event_column).read(table)
    return outcomes.time, outcomes.event


def _spellings(codes: EventCodes) -> list[str]:
    """YAML reads a bare `yes` as true, so each stands for the other."""
    words = [word for code in codes if isinstance(code, bool) for word in _WORDS[code]]
    return [*map(label_key, codes), *words]
