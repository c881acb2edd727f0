"""Settings that can be shared: those in `model/`, and those in a page, which name no path."""

import copy
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from survbind.data.base import TableDataModule
from survbind.privacy import FEWEST_PATIENTS
from survbind.study.layers import Tree, nested

LOCAL = "(local files)"
WEIGHTS_KEYS = ("model", "decoder", "backbone", "chexbert", "detector_run")
# A hub name has one slash at most, and never starts as a path does.
_PATH = re.compile(r"(^|:)[/~.]|\\|/.*/")


def without_paths(settings: Any) -> Any:
    """A config tree in which nothing names a file or folder."""
    return _each_text(settings, lambda text: LOCAL if _is_path(text) else text)


def model_settings(tree: Tree) -> Tree:
    """The part of a config that a model keeps. It names only files that prediction reads."""
    settings = _each_text({part: tree[part] for part in ("data", "model")}, _from_home)
    data, model = (settings[part].get("init_args", {}) for part in ("data", "model"))
    del data["table"], data["features"]
    for holder, key, _ in [*_about_table(data), (model, "detector_run", "")]:
        if key in holder:
            holder[key] = None
    # Outside the table's folder lie this cohort's files, which another cohort's ids could match.
    if patterns := data.get("files"):
        data["files"] = {name: own for name, own in patterns.items() if not _leaves_folder(own)}
    for modality in _side_tables(data).values():
        if _leaves_folder(modality["table"]):
            modality["table"] = Path(modality["table"]).name
    return settings


def with_bare_names(node: Any, key: str = "") -> Any:
    """A tree in which a local encoder, or other absolute path, is sought in the working folder."""
    if isinstance(node, dict):
        return {name: with_bare_names(value, name) for name, value in node.items()}
    if isinstance(node, list | tuple):
        return [with_bare_names(value, key) for value in node]
    if not isinstance(node, str):
        return node
    is_local = _is_path(node) if key in WEIGHTS_KEYS else node.startswith(("/", "~/"))
    return f"./{Path(node).name}" if is_local else node


def without_rare_codes(settings: Tree, data: TableDataModule, training: set[str]) -> Tree:
    """The settings, less each declared category that too few of the `training` ids have."""
    settings = copy.deepcopy(settings)
    arguments = settings["data"]["init_args"]
    modalities = arguments.get("modalities") or {"clinical": {"init_args": arguments}}
    for (name, column, code), patients in data.coded.items():
        if len(patients & training) < FEWEST_PATIENTS:
            del modalities[name]["init_args"]["codes"][column][code]
    for name in modalities.keys() - data.schemas.keys():  # not in use, and so not counted
        modalities[name].get("init_args", {}).pop("codes", None)
    return settings


def folder_settings(tree: Tree) -> list[Tree]:
    """The patterns and side tables as they were, which hold for tables in the training folder."""
    data = tree["data"]["init_args"]
    sides = _side_tables(data).items()
    layers = [nested(f"data.modalities.{name}.table", own["table"]) for name, own in sides]
    return layers + ([nested("data.files", data["files"])] if data.get("files") else [])


def table_settings(tree: Tree) -> list[Tree]:
    """The layers that `model/` leaves out because they hold for the training table alone."""
    found = _about_table(tree["data"]["init_args"])
    return [nested(option, holder[key]) for holder, key, option in found if holder.get(key)]


def _about_table(data: Tree) -> Iterator[tuple[Tree, str, str]]:
    """Each such setting's dict, key and option. A resolution can name patients' files."""
    yield data, "boxes", "data.boxes"
    for name, modality in (data.get("modalities") or {}).items():
        if tiling := modality.get("init_args", {}).get("tiling"):
            yield tiling, "resolution", f"data.modalities.{name}.tiling.resolution"


def _side_tables(data: Tree) -> dict[str, Tree]:
    """The arguments of each modality that has one."""
    arguments = {n: own.get("init_args", {}) for n, own in (data.get("modalities") or {}).items()}
    return {name: own for name, own in arguments.items() if own.get("table")}


def _leaves_folder(paths: str | list[str]) -> bool:
    listed = [paths] if isinstance(paths, str) else paths
    return any(Path(path).is_absolute() or path.startswith(("~", "..")) for path in listed)


def _is_path(text: str) -> bool:
    return bool(text) and bool(_PATH.search(text) or os.path.exists(text))  # noqa: PTH110


def _from_home(text: str) -> str:
    """A path in the user's home as `~/...`, which does not give their name."""
    path, home = Path(text), Path.home()
    in_home = home != home.parent and path.is_relative_to(home)
    return f"~/{path.relative_to(home).as_posix()}" if in_home else text


def _each_text(node: Any, change: Callable[[str], str]) -> Any:
    if isinstance(node, dict):
        return {key: _each_text(value, change) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return [_each_text(value, change) for value in node]
    return change(node) if isinstance(node, str) else node
