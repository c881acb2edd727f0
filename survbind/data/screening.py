"""What table columns held in training, and the checks of new patients' columns against that."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from survbind import problems
from survbind.cautions import caution
from survbind.data.modalities import Schema
from survbind.data.patients import MISSING_CATEGORY, RARE_CATEGORY, Records
from survbind.io.tables import Table
from survbind.privacy import FEWEST_PATIENTS, varies

_SYSTEMATIC = 5  # fewer patients than this may just be unusual
_NEARLY_ALL = 0.9
_ASSAY_SHARE = 0.02  # of its many columns, a few stray in any batch
_MOST_NAMED = 8
_UNIT_FACTOR = 5.0


def describe_columns(training: Records) -> Schema:
    """The categories that have a weight, and each number's rough range and typical size."""
    numbers = training.numbers[training.present].astype(float)
    columns = [np.sort(column[~np.isnan(column)]) for column in numbers.T]
    used = varies(numbers)
    return {
        "categories": [list(levels) for levels in training.levels()],
        "ranges": [_rough_range(own, use) for own, use in zip(columns, used, strict=True)],
        "sizes": [float(f"{_size(own) * use:.1g}") for own, use in zip(columns, used, strict=True)],
    }


@dataclass(frozen=True)
class Screen:
    """The checks of one modality's columns in a table of new patients.

    Args:
        table: Their cells.
        numeric: The name of each column of numbers.
        categorical: The name of each column of categories.
        schema: What `describe_columns` gave in training.
        allowed: Whether the user lets patients be scored without a column.
    """

    table: Table
    numeric: list[str]
    categorical: list[str]
    schema: Schema
    allowed: Callable[[str], bool]

    def check(self, records: Records, is_training_table: bool) -> None:
        """Refuse columns that are empty, or in other units or codes than in training.

        Args:
            records: The columns' values.
            is_training_table: If so, training accepted its rare categories, and they pass again.
        """
        if records.present.any():
            self._check_filled(records)
            self._check_ranges(records.numbers)
            self._check_sizes(records.numbers)
            self._check_categories(records.categories, is_training_table)

    def _check_filled(self, records: Records) -> None:
        used = [len(set(own)) > 1 for own in self.schema["ranges"] + self.schema["categories"]]
        gaps = np.hstack([np.isnan(records.numbers), records.categories == MISSING_CATEGORY])
        names = np.array(self.numeric + self.categorical)
        empty = list(dict.fromkeys(names[gaps.all(axis=0) & np.array(used)].tolist()))
        refused = [name for name in empty if not self.allowed(name)]
        if refused and records.present.sum() >= _SYSTEMATIC:
            problems.report(
                f"{self.table.path}: no patient has a value for {listed(refused)}, which the model "
                f"uses. Fill it in. {how_to_allow(refused)}"
            )
        elif empty:
            caution(
                f"No patient has a value for {listed(empty)}. All were scored as if they had the "
                "training patients' usual value."
            )

    def _check_ranges(self, numbers: np.ndarray) -> None:
        ranges = [own or [np.nan] * 2 for own in self.schema["ranges"]]
        low, high = np.array(ranges, np.float32).reshape(-1, 2).T
        outside = (numbers < low) | (numbers > high)
        if len(unused := np.flatnonzero((low == high) & outside.any(axis=0))):
            caution(
                f"The model takes no account of {listed([self.numeric[at] for at in unused])}. "
                "Some of these patients have another value there than nearly all in training."
            )
        share = (outside & (low < high)).sum(0) / np.maximum((~np.isnan(numbers)).sum(0), 1)
        strays = np.flatnonzero(share > 0.5)
        if len(strays) < _ASSAY_SHARE * len(self.numeric):
            return
        for at in strays[np.argsort(-share[strays], kind="stable")][:_MOST_NAMED]:
            name, rows = self.numeric[at], outside[:, at]
            problem = f"is outside the training table's range, about {low[at]:g} to {high[at]:g}"
            if share[at] >= _NEARLY_ALL and _is_systematic(numbers[rows, at]):
                remedy = "Convert the column to that table's unit, or remove it."
                self.table.forbid(rows, name, problem, remedy)
            else:
                shareable = f"Most values of '{name}' are outside the usual range in training."
                self._caution(rows, name, f"{problem}. Check its unit", shareable)

    def _check_sizes(self, numbers: np.ndarray) -> None:
        """A range that starts at zero also holds the same values in a larger unit."""
        shifted = []
        for name, column, usual in zip(self.numeric, numbers.T, self.schema["sizes"], strict=True):
            size = _size(column[~np.isnan(column)])
            if size and usual and not 1 / _UNIT_FACTOR < size / usual < _UNIT_FACTOR:
                shifted.append(name)
        if shifted and len(shifted) >= _ASSAY_SHARE * len(self.numeric):
            caution(
                f"Values of {listed(shifted)} are over {_UNIT_FACTOR:g} times as large or as small "
                "as in training. Unless these patients really differ so much, the unit is wrong."
            )

    def _check_categories(self, categories: np.ndarray, accepted: bool) -> None:
        known = self.schema["categories"]
        for name, codes, levels in zip(self.categorical, categories.T, known, strict=True):
            given = codes != MISSING_CATEGORY
            if not (levels and (new := given & ~np.isin(codes, levels)).any()):
                continue
            problem = f"is a category that under {FEWEST_PATIENTS} training patients had, or none"
            shareable = f"Some patients have a category of '{name}' with no weight of its own."
            if recoded := (new == given).all() and _is_systematic(codes[new]):
                problem = "did not occur in training, and nor did any other value of this column"
            if not recoded and name in self.numeric:
                self._caution(new, name, f"{problem}, so only its number counts", shareable)
            elif accepted or self.allowed(name) or (not recoded and RARE_CATEGORY in levels):
                self._caution(new, name, f"{problem}, so it has no weight of its own", shareable)
            else:
                remedy = (
                    "Write it as the training table did, or say under `codes` which category it "
                    f"counts as. {how_to_allow([name])}"
                )
                self.table.forbid(new, name, problem, remedy)

    def _caution(self, rows: np.ndarray, column: str, problem: str, shareable: str) -> None:
        first = int(rows.argmax())
        place, cell = self.table.place(first, column), self.table.raw(column)[first]
        caution(f"{place}: '{cell}' {problem}. Such cells: {rows.sum()}.", shareable)


def listed(names: list[str]) -> str:
    """The first few names, in quotes."""
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(f"'{name}'" for name in names[:_MOST_NAMED]) + more


def how_to_allow(columns: list[str]) -> str:
    """The sentence that tells how to go on without these columns."""
    names = ",".join(columns) if len(columns) <= _MOST_NAMED else "MODALITY"
    return f"To score patients without it, add --data.allow_missing '[{names}]'."


def _rough_range(ordered: np.ndarray, used: bool) -> list[float]:
    """From the fifth lowest value to the fifth highest, rounded outward to one digit."""

    def rounded_up(value: float) -> float:
        step = 10 ** np.floor(np.log10(abs(value) or 1))
        return float(f"{np.ceil(round(value / step, 5)) * step:.1g}")

    if len(ordered) < 2 * FEWEST_PATIENTS:
        return []
    if not used:
        return [float(ordered[len(ordered) // 2])] * 2
    return [0 - rounded_up(-ordered[FEWEST_PATIENTS - 1]), rounded_up(ordered[-FEWEST_PATIENTS])]


def _size(values: np.ndarray) -> float:
    """The geometric mean of twenty or more positive values, and otherwise 0."""
    positive = values[values > 0]
    if len(positive) < 20 or values.min() < 0:
        return 0.0
    return float(np.exp(np.log(positive).mean()))


def _is_systematic(values: np.ndarray) -> bool:
    """A few patients may be unusual, and one value for all may be a new hospital or year."""
    return len(values) >= _SYSTEMATIC and np.ptp(values) > 0
