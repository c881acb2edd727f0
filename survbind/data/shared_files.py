"""One file under two patients, which can put it in both training and test."""

import hashlib
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path

import numpy as np

from survbind import problems
from survbind.cautions import caution
from survbind.errors import InputError
from survbind.io.features import read_features
from survbind.io.tables import Table

SHORT_REPORT = 200
"""A text of at most this length, such as "Normal", may well be the same for many patients."""

# The pixels lie beside such a file, so two patients' can be alike.
_HEADERS = (".hdr", ".nhdr", ".mhd", ".mrxs", ".vms", ".vmu")
_SAMPLE_BYTES = 4096


def forbid_shared_files(
    table: Table, column: str, files: list[list[Path]], ids: np.ndarray, allowed: bool, copies: bool
) -> None:
    """Refuse a file that is named for two patients, and with `copies`, any copy of it."""
    rows_of: dict[Path, list[int]] = {}
    for row, own in enumerate(files):
        for file in own:
            rows_of.setdefault(file.resolve(), []).append(row)
    groups = [list(rows_of)] if copies else []
    # Each test reads more than the one before, of the few files that are still alike.
    for key in (_size, _sample, _digest):
        groups = [part for group in groups for part in _alike(group, key)]
    copied = {file for group in groups for file in group}
    for group in groups + [[file] for file in rows_of if file not in copied]:
        rows = sorted({row for file in group for row in rows_of[file]})
        others = [row for row in rows if ids[row] != ids[rows[0]]]
        if not others or _is_empty_bag(group[0]):
            continue
        shown = ", ".join(f"{ids[row]} (row {table.row_numbers[row]})" for row in others[:8])
        how = f"has the same content as {group[1]}, listed" if group[1:] else "is also listed"
        found = (
            f"{table.place(rows[0], column)}: the file {group[0]} of patient {ids[rows[0]]} {how} "
            f"for {shown}{f' and {len(others) - 8} more' * (len(others) > 8)}. One file under two "
            "patients can leak from training into a test."
        )
        if allowed:
            caution(found, f"Some patients share a file of '{column}', which can leak into a test.")
        else:
            problems.report(
                f"{found} Empty the wrong cell, or keep one row if they are one person. If it is "
                "meant, add --data.allow_shared_files true."
            )


def _alike(files: list[Path], key: Callable[[Path], Hashable]) -> list[list[Path]]:
    groups: dict[Hashable, list[Path]] = {}
    for file in files:
        if file.suffix.lower() not in _HEADERS:
            with suppress(OSError):  # reading it for its contents will say what is wrong
                groups.setdefault(key(file), []).append(file)
    return [group for value, group in groups.items() if len(group) > 1 and value]


def _members(path: Path) -> list[Path]:
    """A file itself, or those of a folder such as a DICOM series."""
    return sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in _members(path))


def _sample(path: Path) -> bytes:
    members = _members(path)
    member = members[len(members) // 2]
    with member.open("rb") as file:
        file.seek(member.stat().st_size // 2)
        return hashlib.sha256(file.read(_SAMPLE_BYTES)).digest()


def _digest(path: Path) -> frozenset[bytes]:
    digests = set()
    for member in _members(path):
        with member.open("rb") as file:
            digests.add(hashlib.file_digest(file, "sha256").digest())
    return frozenset(digests)


def _is_empty_bag(path: Path) -> bool:
    """Slides with no tissue all give the same feature file."""
    try:
        return not len(read_features(path))
    except InputError:
        return False
