"""Numbers written with a decimal point or a decimal comma."""

import re
from collections.abc import Iterable

import numpy as np

MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_DECIMAL = re.compile(r"[+-]?\d*[.,]\d+([eE][+-]?\d+)?")


def has_decimal_commas(cells: np.ndarray, separator: str) -> bool:
    """Whether some number shows it. Failing any that shows either way, semicolons do."""
    if separator != ";" and not any("," in cell for cell in cells.flat):
        return False
    numbers = (cell for cell in cells.flat if _DECIMAL.fullmatch(cell))
    marks = {"," in cell for cell in numbers if not MAYBE_THOUSANDS.fullmatch(cell)}
    return True in marks or (separator == ";" and not marks)


def parse_numbers(cells: Iterable[str], decimal_commas: bool) -> np.ndarray:
    """NaN for a cell that is not a finite number."""
    cells = map(_with_decimal_point, cells) if decimal_commas else cells
    values = np.array([_to_float(cell) for cell in cells], dtype=np.float64)
    return np.where(np.isfinite(values), values, np.nan)


def _with_decimal_point(cell: str) -> str:
    if "." in cell and MAYBE_THOUSANDS.fullmatch(cell):
        # Beside decimal commas, 1.234 may be a thousand: put it in a form that is refused.
        return cell.replace(".", ",")
    return cell.replace(",", ".")


def _to_float(cell: str) -> float:
    try:
        return float(cell.replace("\N{MINUS SIGN}", "-").replace("_", " "))
    except ValueError:
        return np.nan
