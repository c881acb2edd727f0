"""The rows of a CSV, TSV, Excel or Parquet file, as text."""

import csv
import io
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from survbind.errors import InputError
from survbind.io.text import read_text

# 20,000 genes of 10,000 patients are within both.
MAX_BYTES = 2 * 10**9
MAX_CELLS = 250 * 10**6


class Reading(NamedTuple):
    """The rows under one separator, or those of one sheet, which might hold the table."""

    rows: Iterator[list[str]]
    separator: str = ""
    sheet: str = ""


Readings = Iterator[Reading]


def readings(path: Path) -> Readings:
    if not path.is_file():
        cause = "is a folder" if path.is_dir() else "does not exist"
        raise InputError(f"The table {path} {cause}. Check the path.")
    _require_within(path, path.stat().st_size, MAX_BYTES, "bytes")
    return _READERS.get(path.suffix.lower(), _delimited)(path)


def _require_within(path: Path, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise InputError(
            f"{path} holds {size:,} {unit}, and a table may have {limit:,}. "
            "Keep the columns that you need, or save wide data as feature files."
        )


def _delimited(path: Path) -> Readings:
    text = read_text(path)
    csv.field_size_limit(max(csv.field_size_limit(), len(text) + 10))
    for separator in ",;\t|":
        yield Reading(_split(path, text, separator), separator)


def _split(path: Path, text: str, separator: str) -> Iterator[list[str]]:
    # A quote that is never closed swallows the rest of the file, this last line included.
    end = "\0end"
    rows = csv.reader(io.StringIO(f"{text}\n{end}"), delimiter=separator, skipinitialspace=True)
    for number, row in enumerate(rows, start=1):
        if row == [end]:
            return
        if row and row[-1].endswith(end):
            raise InputError(f"{path}, row {number} opens a quote that is never closed. Close it.")
        yield row


def _excel(path: Path) -> Readings:
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                unpacked = sum(part.file_size for part in archive.infolist())
            _require_within(path, unpacked, MAX_BYTES, "bytes when unpacked")
        sheets = pd.read_excel(path, None, header=None, dtype=object, keep_default_na=False)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path} cannot be read ({error}). Save it as .xlsx or CSV.") from error
    for name, sheet in sheets.items():
        yield Reading(_as_text(sheet.itertuples(index=False)), sheet=name)


def _parquet(path: Path) -> Readings:
    from pyarrow.parquet import read_metadata

    try:
        shape = read_metadata(path)
        _require_within(path, shape.num_rows * shape.num_columns, MAX_CELLS, "cells")
        frame = pd.read_parquet(path, dtype_backend="numpy_nullable")
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is not a Parquet file ({error}). Export it again.") from error
    yield Reading(rows_of(frame))


def rows_of(frame: pd.DataFrame) -> Iterator[list[str]]:
    frame = frame.reset_index(drop=frame.index.names == [None])
    return _as_text([list(frame.columns), *frame.itertuples(index=False)])


def _as_text(rows: Iterable[Sequence[object]]) -> Iterator[list[str]]:
    for row in rows:
        yield ["" if pd.isna(cell) is True else str(cell) for cell in row]


_READERS: dict[str, Callable[[Path], Readings]] = {
    ".xlsx": _excel,
    ".xlsm": _excel,
    ".xls": _excel,
    ".ods": _excel,
    ".parquet": _parquet,
}
