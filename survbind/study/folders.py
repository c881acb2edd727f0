"""For `init`: what kind of files a folder or a column holds, and how they are named."""

import glob
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

import pydicom

from survbind.errors import InputError
from survbind.io import features, reports
from survbind.io.dicom import is_dicom
from survbind.io.paths import paths_in
from survbind.io.patterns import ID, match_files
from survbind.io.tables import MISSING_VALUE, Table

# Each kind is named after the class that reads it. Pictures and DICOM depend on the study.
_SUFFIXES = {
    "Slides": (".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".svslide", ".tif", ".tiff"),
    "Volumes": (".nii", ".nii.gz", ".nrrd", ".nhdr"),
    "Features": features.SUFFIXES,
    "Text": reports.SUFFIXES,
    "Pictures": (".png", ".jpg", ".jpeg"),
    "Dicom": (".dcm", ".dicom"),
}
_KIND_OF = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes}
_DICOM_KINDS = {"SM": "Slides", "CR": "Pictures", "DX": "Pictures"}


def kind_of_column(table: Table, column: str) -> str | None:
    """The kind of files that the cells name, `Text` for free text, or None."""
    cells = [cell for cell in table.text(column, MISSING_VALUE) if cell][:200]
    paths = [path for cell in cells for path in paths_in(cell, table.path.parent)[:1]]
    kinds = Counter(_KIND_OF.get(_suffix(path).lower()) for path in paths)
    if 2 * kinds.pop(None, 0) < len(paths):
        kind = kinds.most_common(1)[0][0]
        return _dicom_kind(paths[0]) if kind == "Dicom" else kind
    if any(map(os.path.isdir, paths)) and all("/" in c.replace("\\", "/") for c in cells):
        return "Volumes"
    words = sum(len(cell.split()) for cell in cells)
    return "Text" if words >= reports.FEWEST_WORDS * len(cells) > 0 else None


def survey_folder(folder: Path, ids: Collection[str], base: Path) -> tuple[str, list[str]]:
    """The kind of its files, and the patterns, relative to `base`, that give them to patients."""
    pattern = None
    if ID in str(folder):
        pattern = _relative(folder, base)
        found = match_files([pattern], ids, base)
        names = [*found.unmatched, *(name for own in found.files.values() for name in own)]
        files = [file for name in names for file in _files_in(base / name)]
    elif folder.is_dir():
        files = _files_in(folder)
    else:
        raise InputError(f"The folder {folder} does not exist. Check the path.")
    found_kinds = {file: kind for file in files if (kind := _kind_of_file(file))}
    dicom = [file for file, kind in found_kinds.items() if kind == "Dicom"]
    found_kinds |= dict.fromkeys(dicom, _dicom_kind(dicom[0])) if dicom else {}
    kinds = Counter(found_kinds.values())
    if not kinds:
        known = ", ".join(_KIND_OF)
        raise InputError(f"{folder} holds no file of a known kind ({known}). Check the path.")
    # Thumbnails and notes often lie beside the real thing.
    kind = max(kinds, key=lambda kind: (kind not in ("Pictures", "Text"), kinds[kind]))
    if pattern:
        return kind, [pattern]

    # The DICOM files of a volume or a slide are one input, which is named by their folder.
    files = [file for file, own in found_kinds.items() if own == kind]
    folders = {file.parent for file in set(files) & set(dicom) if kind != "Pictures"} - {folder}
    files = [file for file in files if file.parent not in folders]
    names = [entry.relative_to(folder).as_posix() for entry in [*folders, *files]]
    shapes = [
        [f"{ID}{end}", f"{ID}*{end}", f"{ID}/**/*{end}", f"{ID}*/**/*{end}", f"**/{ID}*{end}"]
        for end in sorted({_suffix(file) for file in files})
    ]
    if depths := Counter(len(own.relative_to(folder).parts) for own in folders):
        within = "/*" * (depths.most_common(1)[0][0] - 1)
        shapes.append([f"{ID}{within}/", f"{ID}*{within}/"])
    root = glob.escape(_relative(folder, base))
    # A leading * could give 999_1.svs to patient 1, so what precedes the id is spelled out.
    for prefix in ("", glob.escape(_usual_prefix(names, ids))):
        options = [[f"{root}/{shape.replace(ID, prefix + ID)}" for shape in own] for own in shapes]
        patterns = [max(own, key=lambda p: _matched([p], ids, base)) for own in options]
        if _matched(patterns, ids, base):
            return kind, patterns
    return kind, [f"{root}/{own[1]}" for own in shapes]


def _matched(patterns: list[str], ids: Collection[str], base: Path) -> int:
    return sum(map(len, match_files(patterns, ids, base).files.values()))


def _usual_prefix(names: Iterable[str], ids: Collection[str]) -> str:
    known, prefixes = set(ids), Counter[str]()
    for part in (part for name in names for part in name.split("/")):
        edges = [match.start() for match in re.finditer(r"(?<![^\W_])|(?![^\W_])|(?<=\D)\d", part)]
        starts = [a for a in edges if any(part[a:b] in known for b in edges if b > a)]
        prefixes.update(part[:start] for start in starts[:1])
    prefix, count = next(iter(prefixes.most_common(1)), ("", 0))
    return prefix if 2 * count > prefixes.total() else ""


def _relative(path: Path, base: Path) -> str:
    """Relative if it lies under the table, so that another cohort's table finds its own files."""
    path = Path(os.path.abspath(path))  # noqa: PTH100 (links are not to be followed)
    return (path.relative_to(base) if path.is_relative_to(base) else path).as_posix()


def _files_in(path: Path) -> list[Path]:
    found = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [file for file in found if file.is_file() and not file.name.startswith(".")]


def _suffix(path: Path) -> str:
    return path.name[-7:] if path.name.lower().endswith(".nii.gz") else path.suffix


def _kind_of_file(path: Path) -> str | None:
    return _KIND_OF.get(_suffix(path).lower()) or ("Dicom" if is_dicom(path) else None)


def _dicom_kind(path: Path) -> str:
    try:
        modality = pydicom.dcmread(path, stop_before_pixels=True, force=True).get("Modality")
    except Exception:  # `check` says what is wrong with it
        modality = None
    return _DICOM_KINDS.get(str(modality), "Volumes")
