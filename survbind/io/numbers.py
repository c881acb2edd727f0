"""Numbers written with a decimal point or a decimal comma."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,'\s]\d{3})+([.,]\d+)?")
_DECIMAL = re.compile(r"[+-]?\d*[.,]\d+([eE][+-]?\d+)?")
_CODES = np.array([9, 77, 88, 99, 777, 888, 999, 8888, 9999, 99999])


def decimal_mark(cells: np.ndarray, separator: str) -> str:
    """The mark that some number shows. Failing any: a point, or between semicolons, nothing."""
    if separator != ";" and not any("," in cell for cell in cells.flat):
        return "."
    numbers = (cell for cell in cells.flat if _DECIMAL.fullmatch(cell))
    commas = {"," in cell for cell in numbers if not MAYBE_THOUSANDS.fullmatch(cell)}
    return "," if True in commas else "." if commas or separator != ";" else ""


def parse_numbers(cells: Iterable[str], mark: str) -> np.ndarray:
    """NaN for a cell that is not a finite number, or whose separator could mark thousands."""
    if mark != ".":
        cells = ("" if _is_unclear(cell, mark) else cell.replace(",", ".") for cell in cells)
    values = np.array([_to_float(cell) for cell in cells], dtype=np.float64)
    return np.where(np.isfinite(values), values, np.nan)


def gap_codes(values: np.ndarray, usual: Sequence[float] = ()) -> np.ndarray:
    """Which values are like -999 or a repeated 99, far from the rest: registries' missing marks.

    A few values are judged only if the column's `usual` range is known.
    """
    coded = np.isin(np.abs(values), _CODES)
    rest = np.append(values[~coded & ~np.isnan(values)], usual)
    found = np.zeros(len(values), dtype=bool)
    for code in np.unique(values[coded]) if usual or len(rest) >= 10 else ():
        far = abs(code) > 2 * np.abs(rest).max()
        if (far or rest.min() >= 0) if code <= -99 else (far and (values == code).sum() >= 3):
            found |= values == code
    return found


def _is_unclear(cell: str, mark: str) -> bool:
    return bool(MAYBE_THOUSANDS.fullmatch(cell)) and cell[-4] != mark


def _to_float(cell: str) -> float:
    try:
        return float(cell.replace("\N{MINUS SIGN}", "-").replace("_", " "))
    except ValueError:
        return np.nan
