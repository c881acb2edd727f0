"""Leaving out what was not yet known when a patient's time starts to count."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from survbind import problems
from survbind.cautions import caution
from survbind.io.dates import looks_like_dates
from survbind.io.tables import Table
from survbind.io.timeline import Timeline


@dataclass
class Cutoff:
    """Baseline or the landmark. `counts` has the rows of each modality that came too late for it.

    Args:
        acquired: For any modality, a column of dates or of offsets from baseline.
        labelled: Whether outcomes are to be learned or scored. If not, the dates may be absent.
    """

    timeline: Timeline
    acquired: Mapping[str, str]
    landmark: float
    labelled: bool
    counts: dict[str, int] = field(default_factory=dict)

    def late(self, name: str, has: np.ndarray, own: Table, main: Table) -> np.ndarray:
        """The rows that `has` marks, and whose data cannot be shown to precede the cutoff."""
        late = np.zeros(len(main), dtype=bool)
        if name not in self.acquired or not has.any():
            return late
        column = self.acquired[name]
        table = own if column in own else main
        if not self.labelled and not self._is_dated(table.whole, column, main.whole):
            found = f"has no dates for '{name}', so all of it is used."
            caution(f"{main.path} {found}", f"The table {found}")
            return late
        with problems.step():
            elapsed = self.timeline.elapsed(table, column, main)
            late = has & ~(elapsed <= self.landmark)
            self.counts[name] = int(late.sum())
            if late.any():
                undated = (late & np.isnan(elapsed)).sum()
                cutoff = "the landmark" if self.landmark else "baseline"
                caution(
                    f"{name}: {late.sum()} of {has.sum()} are left out, as {late.sum() - undated} "
                    f"were acquired after {cutoff} and {undated} have no date."
                )
        return late

    def _is_dated(self, table: Table, column: str, main: Table) -> bool:
        return _has_values(table, column) and (
            not looks_like_dates(table, column) or _has_values(main, self.timeline.baseline)
        )


def _has_values(table: Table, column: str | None) -> bool:
    return column is not None and column in table and any(table.filled(column))
