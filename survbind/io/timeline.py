"""Columns of durations or of dates, read as time since each patient's baseline."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from survbind.io.dates import DateOrder, looks_like_dates, read_dates
from survbind.io.durations import DAYS_IN, TimeUnit, read_durations
from survbind.io.tables import Table


@dataclass(frozen=True)
class Timeline:
    """How a cohort writes time.

    Args:
        baseline: The column of dates from which time counts.
        columns: All that may hold dates. Together they show the order of day and month.
    """

    unit: TimeUnit
    baseline: str | None = None
    date_order: DateOrder | None = None
    columns: Sequence[str] = ()

    def elapsed(self, table: Table, column: str, main: Table | None = None) -> np.ndarray:
        """Time since baseline. That is in `main`, if `table` is a side table joined to it."""
        if looks_like_dates(table, column):
            start = self._start(main or table, table, column)
            elapsed = ((self._dates(table, column) - start) / DAYS_IN[self.unit]).round(5)
        else:
            elapsed = read_durations(table, column, self.unit)
        # A spreadsheet's serial number for a date, read as days, is about 120 years.
        years = np.abs(elapsed) * DAYS_IN[self.unit] / 365.25
        table.forbid(
            years > (130 if (years < 80).any() else 80),
            column,
            f"is a lifetime or more from baseline, counting in {self.unit}",
            "Correct it or --data.time_unit. If it is a spreadsheet's serial number for a date, "
            "format the column as dates, and name the start dates with --data.baseline.",
        )
        return elapsed

    def _start(self, main: Table, table: Table, column: str) -> np.ndarray:
        """The baseline dates, which a column of dates cannot do without."""
        if not self.baseline:
            given = table.filled(column)
            table.refuse(
                np.arange(len(table)) == given.argmax(),
                column,
                "is a date, but no column of start dates is named",
                "Name the date from which time counts with --data.baseline COLUMN.",
            )
        return self._dates(main, self.baseline)

    def _dates(self, table: Table, column: str) -> np.ndarray:
        beside = [*self.columns, self.baseline or column]
        return read_dates(table, column, self.date_order, beside, clock=self.unit == "hours")
