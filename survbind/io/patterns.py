"""Files matched to patients by a name pattern, such as `slides/{id}*.svs`."""

import fnmatch
import glob
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

ID = "{id}"
_WILDCARDS = {ID: "(?P=id)", "**/": "(?:.*/)?", "*": "[^/]*"}


@dataclass
class Matches:
    """Each patient's files, the files of nobody, and those that fit several ids."""

    files: dict[str, list[str]] = field(default_factory=dict)
    unmatched: list[str] = field(default_factory=list)
    ambiguous: dict[str, list[str]] = field(default_factory=dict)


def match_files(patterns: Iterable[str], ids: Iterable[str], folder: Path) -> Matches:
    """Match globs that are relative to `folder`. No `*` continues an id: P1 never takes P10."""
    known = set(ids)
    lengths = {len(id_) for id_ in known} - {0}
    owners_of: dict[str, set[str]] = {}
    for written in patterns:
        pattern = Path(written.replace("\\", "/")).expanduser().as_posix()
        regex, anyones = _compile(pattern), re.sub(r"\*?(\{id\}\*?)+", "*", pattern)
        anyones += "/" * written.endswith("/")  # folders alone
        for found in glob.glob(anyones, root_dir=folder, recursive=True):  # noqa: PTH207
            name = Path(found).as_posix()
            within = known & {name[at : at + n] for at in range(len(name)) for n in lengths}
            owners = {id_ for id_ in within if regex.fullmatch(f"{id_}\0{name}")}
            owners_of.setdefault(name, set()).update(owners)

    matches = Matches()
    for name, owners in sorted(owners_of.items()):
        if len(owners) == 1:
            matches.files.setdefault(min(owners), []).append(name)
        elif owners:
            matches.ambiguous[name] = sorted(owners)
        else:
            matches.unmatched.append(name)
    return matches


def _compile(pattern: str) -> re.Pattern[str]:
    """A regex for an id, a null, and a path that the pattern gives to that id."""
    pieces = [piece for piece in re.split(r"(\{id\}|\*\*/|\*)", pattern) if piece]
    regex = "(?P<id>[^\0]*)\0"
    for before, piece in zip(["", *pieces], pieces, strict=False):
        if (before, piece) == (ID, "*"):
            regex += r"(?![^\W_])"
        elif (before, piece) == ("*", ID):
            regex += r"(?<![^\W_])"
        regex += _WILDCARDS.get(piece) or fnmatch.translate(piece)[:-2]
    return re.compile(regex)
