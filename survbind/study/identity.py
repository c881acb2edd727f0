"""Telling whether two runs are the same study, so that only the same one is ever resumed."""

import dataclasses
import hashlib
import inspect
import json
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
from scipy.sparse import csr_array

from survbind.data.bags import Bags
from survbind.data.base import TableDataModule
from survbind.data.splits import Split
from survbind.encoders.weights import fingerprint
from survbind.study.layers import Tree
from survbind.study.redaction import WEIGHTS_KEYS
from survbind.study.trained import model_folder_of

_WITHOUT_EFFECT = ("out", "overwrite", "wandb", "checkpoint_every", "config", "compare")


def data_identity(data: TableDataModule, splits: Sequence[Split]) -> str:
    """A hash of what was loaded, so that it covers side tables and the files that cells name."""
    loaded = data.cohort.ids, data.patients, data.scored, data.competing, data.schemas
    return _hash([*loaded, list(splits)])


def run_identity(tree: Tree, data: str) -> str:
    settings = {name: value for name, value in tree.items() if name not in _WITHOUT_EFFECT}
    starts_from = tree.get("ckpt_path") and Path(tree["ckpt_path"])
    named = [_named_files(key, value) for key, value in _texts([tree["data"], tree["model"]])]
    text = json.dumps(settings, sort_keys=True)
    return _hash([version("survbind"), text, data, starts_from, named])


def _named_files(key: str, value: str) -> object:
    """What a setting names that can change under the same name: a user's code, or weights."""
    if key == "class_path" and not value.startswith("survbind."):
        source = getattr(inspect.getmodule(resolve_name(value)), "__file__", None)
        return source and Path(source).read_bytes()
    if key == "detector_run":
        return fingerprint(model_folder_of(value))
    if key in WEIGHTS_KEYS and (path := Path(value).expanduser()).exists():
        return fingerprint(path)
    return None


def _texts(node: object, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(node, str):
        yield key, node
    elif isinstance(node, dict | list):
        for name, value in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _texts(value, str(name))


def _hash(value: object) -> str:
    digest = hashlib.sha256()
    for part in _parts(value):
        digest.update(len(part).to_bytes(8) + part)
    return digest.hexdigest()[:20]


def _parts(value: object) -> Iterator[bytes]:
    if isinstance(value, Bags):
        value = [value.lengths, value.means, value.places]
    elif isinstance(value, csr_array):
        value = [value.indptr, value.indices, value.data]
    elif isinstance(value, Mapping):
        value = list(value.items())
    elif dataclasses.is_dataclass(value):
        value = [getattr(value, field.name) for field in dataclasses.fields(value) if field.repr]
    elif isinstance(value, np.ndarray) and value.dtype == object:
        value = value.ravel().tolist()

    if isinstance(value, list | tuple):
        for item in value:
            yield from _parts(item)
    elif isinstance(value, np.ndarray):
        yield value.tobytes()
    elif isinstance(value, Path):
        status = value.stat()
        yield f"{value.name} {status.st_size} {status.st_mtime_ns}".encode()
    else:
        yield repr(value).encode()
