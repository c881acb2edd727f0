"""Paths as people type them into a table."""

import glob
import os
from pathlib import Path, PureWindowsPath

from survbind.io.cells import folded


def paths_in(cell: str, folder: Path) -> list[Path]:
    """Those that the cell names, separated by `;` and relative to `folder`."""
    names = (name.strip().strip('"') for name in cell.replace("\\", "/").split(";"))
    return [folder / _expanded(name) for name in dict.fromkeys(names) if name]


def remedy_for_absent(path: Path) -> str:
    """What most likely parts a path that does not exist from the file that was meant."""
    if any(PureWindowsPath(part).drive for part in path.parts[1 if path.drive else 0 :]):
        return "This machine has no such drive: give the path relative to the table."
    if meant := _spelled_otherwise(path):
        return f"Case and accents count here, and there is {meant}."
    if below := next(glob.iglob(f"*/{glob.escape(path.name)}", root_dir=path.parent), None):  # noqa: PTH207
        return f"There is {path.parent / below}: a path needs its folders, from the table's on."
    if any("," in part for part in path.parts[-2:]):
        return "Separate several files with ';'."
    return "Paths are relative to the table."


def _expanded(name: str) -> Path:
    return Path(name).expanduser() if name.startswith("~/") else Path(name)


def _spelled_otherwise(path: Path) -> str | None:
    """The file that Windows or macOS would have opened."""
    if not os.path.lexists(path.parent) and path.parent != path:
        if not (parent := _spelled_otherwise(path.parent)):
            return None
        path = Path(parent, path.name)
    siblings = glob.iglob("*", root_dir=path.parent)  # noqa: PTH207 (it ignores unreadable folders)
    alike = (name for name in siblings if folded(name) == folded(path.name))
    return next((str(path.parent / name) for name in alike), None)
