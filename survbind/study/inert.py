"""A model may come from anyone. It may name installed classes, and nothing more."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from survbind.errors import InputError
from survbind.study.config import Config
from survbind.study.layers import Tree

_CLASS = {"class_path", "init_args"}


def inert_config(settings: Tree, source: Path) -> Config:
    """The config of a saved model's settings, with every class that they name imported."""
    expected = set(settings) == {"data", "model"} and set(settings["data"]) == _CLASS
    if not expected or {"table", "features"} & set(settings["data"]["init_args"]):
        raise InputError(f"{source} says where to read or write, so survbind did not write it.")
    if "${" in json.dumps(settings):
        raise InputError(f"{source} has `${{...}}` in its settings, so survbind did not write it.")
    try:
        with _without_imports_around(source):
            return Config.parse("predict", layers=[settings])
    except InputError as error:
        raise InputError(
            f"{source} names a class or setting that is not installed. {error} Code that comes "
            "with a model is never run: if you trust it, install it or add it to PYTHONPATH."
        ) from error


@contextmanager
def _without_imports_around(source: Path) -> Iterator[None]:
    """Python looks in the working directory or the script's unasked, and a model may lie there."""
    original = sys.path
    sys.path = [
        entry
        for position, entry in enumerate(original)
        if (position and entry) or not source.resolve().is_relative_to(Path(entry).resolve())
    ]
    try:
        yield
    finally:
        sys.path = original
