"""Stacking config files and overrides into one tree of plain values."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from survbind.errors import InputError
from survbind.io.text import read_text

Tree = dict[str, Any]


def read_layer(path: Path) -> Tree:
    if not path.is_file():
        raise InputError(f"The config {path} does not exist. Check the path.")
    try:
        # OmegaConf's loader refuses a key given twice, and reads 2e-4 as a number.
        layer = OmegaConf.to_container(OmegaConf.create(read_text(path)))
    except (yaml.YAMLError, OmegaConfBaseException, AssertionError) as error:
        raise InputError(f"The config {path} is not valid YAML: {error}") from error
    if not isinstance(layer, dict):
        raise InputError(f"The config {path} must hold keys, such as `data:` and `model:`.")
    return {str(key): value for key, value in layer.items()}


def merge(base: Any, layer: Any) -> Any:
    """`layer` over `base`. Dicts merge, so adding one modality keeps the rest.

    Naming another class starts its arguments afresh, and `init_args` may be left out of a layer.
    """
    if not isinstance(layer, Mapping):
        return layer
    if not isinstance(base, Mapping):
        base = {}
    if "class_path" in base and _class_name(
        layer.get("class_path", base["class_path"])
    ) != _class_name(base["class_path"]):
        base = {}
    merged = dict(base)
    has_class = "class_path" in base or "class_path" in layer
    for key, value in layer.items():
        # YAML reads a code such as `99` or `no` as a number or a boolean.
        key = key if isinstance(key, str) else json.dumps(key, default=str).strip('"')
        if has_class and key not in ("class_path", "init_args", "dict_kwargs"):
            key, value = "init_args", {key: value}
        merged[key] = merge(merged.get(key), value)
    return merged


def nested(dotted: str, value: Any) -> Tree:
    """`a.b` and 1 give `{"a": {"b": 1}}`."""
    for key in reversed(dotted.split(".")):
        value = {key: value}
    return value


def flat(tree: Tree, prefix: str = "") -> dict[str, Any]:
    """Each value under its option's name: `{"a": {"init_args": {"b": 1}}}` gives `a.b`."""
    values: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            values |= flat(value, prefix if key == "init_args" else f"{prefix}{key}.")
        else:
            values[f"{prefix}{key}"] = value
    return values


def interpolate(tree: Tree, context: Tree) -> Tree:
    """Replace each `${...}` in `tree`. `context` is the same tree with the overrides applied."""
    try:
        resolved = OmegaConf.to_container(OmegaConf.create(context), resolve=True)
    except OmegaConfBaseException as error:
        raise InputError(f"The config cannot be resolved: {error}") from error
    return _substitute(tree, resolved)


def _substitute(node: Any, resolved: Any) -> Any:
    if isinstance(node, dict) and isinstance(resolved, dict):
        return {key: _substitute(value, resolved.get(key, value)) for key, value in node.items()}
    return resolved if "${" in str(node) else node


def _class_name(class_path: object) -> str:
    return str(class_path).rpartition(".")[2]
