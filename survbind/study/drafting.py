"""For `init`: the data settings that fit a table and some folders."""

import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from survbind.errors import InputError
from survbind.io.headers import header_words, names_an_outcome
from survbind.io.paths import paths_in
from survbind.io.patterns import match_files
from survbind.io.tables import Table, column_key, likely_header, read_table
from survbind.study import roles
from survbind.study.folders import kind_of_column, survey_folder
from survbind.study.roles import Draft

log = logging.getLogger(__name__)

_FROM_TEMPLATE = ("batch_size", "batch_tiles", "memory_gb", "folds", "lexicon")
_SIDES = {"Slides": "image", "Volumes": "image", "Text": "text"}
_OF_IMAGES = re.compile("slide|wsi|tile|patch|scan|image|^ct|^mr", re.IGNORECASE)
_MASK = re.compile("seg|mask|label|roi", re.IGNORECASE)


def draft_data(
    path: Path,
    folders: Mapping[str, Path],
    given: Mapping[str, Any],
    template: dict[str, Any],
    chest: bool,
) -> Draft:
    """`given` holds the columns and codes that the user named, and `template` shipped settings."""
    id_ = given.get("id") or roles.id_column(likely_header(path), path)
    table = read_table(path, id_)
    for column in filter(None, [*given.get("time", []), given.get("event"), given.get("baseline")]):
        table.raw(column)
    draft = Draft({"table": str(path), "id": id_})
    roles.draft_outcome(draft, table, given, [template.get(key, key) for key in ("time", "event")])
    if chest and not any(map(names_an_outcome, table.header)) and "time" in draft.doubts:
        draft = Draft({"table": str(path), "id": id_, "time": None, "event": None})
    draft.settings |= {key: key for key in ("fold", "split") if key in table}
    draft.settings |= {key: template[key] for key in _FROM_TEMPLATE if key in template}
    if sites := roles.site_columns(table):
        draft.settings["subgroups"] = sites

    taken = [*_as_list(draft.settings["time"]), id_, "fold", "split", *sites]
    taken += [draft.settings.get(key) or "" for key in ("event", "baseline")]
    free = [c for c in roles.columns_of(table) if column_key(c) not in map(column_key, taken)]
    kinds = {
        c: kind for c in free if roles.may_be_an_input(c) and (kind := kind_of_column(table, c))
    }
    # A folder takes the place of a column of files that has its name.
    taken += [name for name in folders if kinds.pop(name, None)]
    # Beside folders, a column of names that lead to no file only labels what the folders hold.
    for column in [c for c, kind in kinds.items() if folders and kind != "Text"]:
        if not any(map(os.path.exists, paths_in(";".join(table.raw(column)), path.parent))):
            del kinds[column]
    kinds |= _draft_files(draft, table, folders)
    if chest:
        taken += _draft_studies(draft, table, kinds, template)
    clinical, passed_over = roles.clinical_columns(table, [*taken, *([] if chest else kinds)])
    if chest:
        draft.settings |= clinical
    else:
        modalities = draft.settings["modalities"] = _modalities(kinds, template)
        if clinical:
            modalities["clinical"] = {"class_path": "survbind.data.Columns", "init_args": clinical}
    if clinical or passed_over:
        unused = f" Not proposed: {', '.join(passed_over)}." if passed_over else ""
        key = next(iter(clinical), "image") if chest else "modalities"
        draft.doubts.setdefault(key, f"Keep only inputs that were known at baseline.{unused}")
    return draft


def _draft_files(draft: Draft, table: Table, folders: Mapping[str, Path]) -> dict[str, str]:
    """Add each folder's patterns, and give the kind of each column that they will make."""
    ids, base = set(table.raw(draft.settings["id"])) - {""}, table.path.parent
    kinds, doubts = {}, []
    for name, folder in folders.items():
        column = f"{name}_files" if name in table else name
        kinds[column], patterns = survey_folder(Path(folder).expanduser(), ids, base)
        draft.settings.setdefault("files", {})[column] = patterns if patterns[1:] else patterns[0]
        matches = match_files(patterns, ids, base)
        files = [file for own in matches.files.values() for file in own]
        log.info(
            "%s: %d files, of %d of the %d patients.",
            name,
            len(files),
            len(matches.files),
            len(ids),
        )
        masks = [file for file in files if _MASK.search(Path(file).name)]
        for found, what in (
            (matches.unmatched, "match no id"),
            ([f"{f} ({' or '.join(o)})" for f, o in matches.ambiguous.items()], "fit several ids"),
            (masks if len(masks) < len(files) else [], "may be masks, which are no inputs"),
        ):
            if found:
                doubts.append(f"{name}: {len(found)} files {what}, such as {', '.join(found[:3])}.")
    if doubts:
        draft.doubts["files"] = " ".join(doubts)
    return kinds


def _modalities(kinds: dict[str, str], template: dict[str, Any]) -> dict[str, Any]:
    """Each takes the encoder that the template gives to its kind. Slides and reports are hubs."""
    modalities: dict[str, Any] = {}
    shipped, sides = template.get("modalities", {}), set()
    for column in sorted(kinds, key=lambda c: kinds[c] != "Slides" and "report" not in c.lower()):
        kind = "Slides" if kinds[column] == "Pictures" else kinds[column]
        class_path, name = f"survbind.data.{kind}", re.sub(r"\W+", "_", column).strip("_").lower()
        like = [
            m for m in [shipped.get(name), *shipped.values()] if m and m["class_path"] == class_path
        ]
        arguments: dict[str, Any] = {"column": column}
        if side := _SIDES.get(kind, "image" if _OF_IMAGES.search(column) else None):
            arguments |= {"side": side} | ({} if side in sides else {"hub": True})
            sides.add(side)
        for key, value in like[0]["init_args"].items() if like else ():
            if key not in ("column", "side", "hub", "table"):
                arguments[key] = value
        while name in modalities or name in ("", "clinical"):
            name += "_2"
        modalities[name] = {"class_path": class_path, "init_args": arguments}
    return modalities


def _draft_studies(
    draft: Draft, table: Table, kinds: dict[str, str], template: dict[str, Any]
) -> list[str]:
    """Name the columns of images and reports, and give those names."""
    images = [column for column, kind in kinds.items() if kind in ("Pictures", "Volumes")]
    if unused := [c for c in draft.settings.get("files", {}) if kinds[c] in ("Slides", "Features")]:
        raise InputError(f"'{unused[0]}' holds neither radiographs nor reports. Leave it out.")
    draft.choose("image", images, "radiographs, or give their folder")
    texts = [column for column, kind in kinds.items() if kind == "Text"]
    parts = {
        key: next(
            (c for c in roles.columns_of(table) if header_words(c) in ([key], [f"{key}s"])), None
        )
        for key in ("findings", "impression")
    }
    if (sections := template.get("sections")) and all(c in table for c in sections.values()):
        draft.settings["sections"] = sections
        return [*images, *sections.values()]
    if texts and not parts["findings"]:
        draft.choose("report", texts, "reports")
    else:
        draft.settings |= parts
    draft.settings["boxes"] = "boxes.csv" if (table.path.parent / "boxes.csv").is_file() else None
    return [*images, *texts, *filter(None, parts.values())]


def _as_list(value: list[str] | str | None) -> list[str]:
    return value if isinstance(value, list) else [value or ""]
