"""`init`: a config to start from, fitted to the user's table and folders if they are given."""

import json
import logging
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from survbind.errors import InputError, suggestion

log = logging.getLogger(__name__)

_ALIASES = {"survbind": "survbind_small", "mranet": "mranet_small"}
_HEAD = """\
# Start with `survbind check --config` and this file. Paths under `data` are relative to the table.
"""
_OPTIONS = """\
    # Other settings that a table may need:
    # event_values: [dead] # if the event is not coded as 1
    # censored_values: [alive] # nor its absence as 0
    # competing_values: [transplanted]
    # baseline: diagnosis_date # if `time` names dates
    # acquired: {MODALITY: scan_date} # leaves out what came after baseline
    # horizons: [365, 1095] # in time_unit
    # Beside `numeric` and `categorical`, say what a column's own codes and blanks mean:
    # codes: {nodes: {none: 0, 99: null}}
"""
_DATA_BLOCK = re.compile(r"^data:.*\n(?:[ #].*\n|\n)*?(?=(?:#.*\n)*(?:\w|\Z))", re.MULTILINE)


def templates() -> list[str]:
    names = (file.name for file in files("survbind.configs").iterdir())
    return [*_ALIASES, *sorted(n.removesuffix(".yaml") for n in names if n.endswith(".yaml"))]


def init(
    template: str,
    directory: Path | str,
    table: Path | str | None = None,
    folders: Mapping[str, Path] | None = None,
    *,
    id: str | None = None,
    time: Sequence[str] | str | None = None,
    event: str | None = None,
    time_unit: str | None = None,
    baseline: str | None = None,
    event_values: Sequence[str] | None = None,
    censored_values: Sequence[str] | None = None,
    competing_values: Sequence[str] | None = None,
) -> Path:
    """Write `directory/config.yaml`, and give its path. No file is ever replaced.

    Args:
        template: `survbind`, `mranet`, or the name of any shipped config.
        table: The user's table. With none, an example of its header is written too.
        folders: For each modality, a folder of files, or a pattern such as `slides/{id}*.svs`.
        id: This and the rest are the data module's settings, for where the table leaves a doubt.
    """
    if template not in templates():
        raise InputError(f"There is no template '{template}'. {suggestion(template, templates())}")
    text = (files("survbind.configs") / f"{_ALIASES.get(template, template)}.yaml").read_text(
        "utf-8"
    )
    data = yaml.safe_load(text).get("data", {})
    directory = Path(directory).expanduser().resolve()
    config, store = directory / "config.yaml", str(directory / "features")
    chest = data.get("class_path", "").endswith("ChestXrayDataModule")
    given = {
        "id": id,
        "time": [time] if isinstance(time, str) else list(time or []),
        "event": event,
        "time_unit": time_unit,
        "baseline": baseline,
        "event_values": list(event_values or []),
        "censored_values": list(censored_values or []),
        "competing_values": list(competing_values or []),
    }
    if table is None and (folders or any(given.values())):
        raise InputError("Folders and columns need a table of patients. Add --table FILE.")

    if "class_path" not in data:
        if table:
            raise InputError(f"'{template}' adds to another config. Start from survbind or mranet.")
        _write_new({directory / f"{template}.yaml": text})
        return directory / f"{template}.yaml"
    options = _OPTIONS.replace("MODALITY", "image" if chest else "scan")
    if table is None:
        example = directory / ("studies.csv" if chest else "patients.csv")
        own = "".join(_lines({"table": str(example), "features": store}, {}, 4))
        text = text.replace("\n  init_args:\n", f"\n  init_args:\n{own}{options}", 1)
        _write_new({config: _HEAD + text, example: _example_header(data["init_args"], chest)})
        log.info("Fill in %s, or name your own table in the config.", example)
        return config

    from survbind.study.drafting import draft_data

    _require_new([config])
    path = Path(table).expanduser().absolute()
    path = path.parent.resolve() / path.name
    draft = draft_data(path, folders or {}, given, data["init_args"], chest)
    own = "".join(_lines(draft.settings | {"features": store}, draft.doubts, 4))
    block = f"data:\n  class_path: {data['class_path']}\n  init_args:\n{own}{options}"
    _write_new({config: _HEAD + block + _DATA_BLOCK.split(text, maxsplit=1)[1]})
    for key, doubt in draft.doubts.items():
        log.warning("data.%s: %s", key, doubt)
    return config


def _require_new(paths: Iterable[Path]) -> None:
    for path in paths:
        if path.exists():
            raise InputError(f"{path} exists, and is never replaced. Choose another directory.")


def _write_new(contents: dict[Path, str]) -> None:
    _require_new(contents)
    for path, text in contents.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8", newline="\n") as file:
            file.write(text)


def _example_header(settings: dict[str, Any], chest: bool) -> str:
    defaults = {"id": "patient_id", "time": "time", "event": "event"}
    keys = ["image", "findings", "impression", "report"] * chest + ["fold", "split"]
    columns = [settings.get(key, defaults.get(key)) for key in [*defaults, *keys]]
    columns += settings.get("sections", {}).values()
    for part in [settings, *(m["init_args"] for m in settings.get("modalities", {}).values())]:
        columns += [part.get("column"), *part.get("numeric", []), *part.get("categorical", [])]
    return ",".join(dict.fromkeys(filter(None, columns))) + "\n"


def _lines(settings: dict[str, Any], doubts: dict[str, str], indent: int) -> Iterator[str]:
    """YAML, with each doubt as a comment above its key."""
    margin = " " * indent
    for key, value in settings.items():
        if key in doubts:
            lines = textwrap.wrap(f"CHECK: {doubts[key]}", 94 - indent, break_long_words=False)
            yield from (f"{margin}# {' '.join(line.split())}\n" for line in lines)
        if isinstance(value, dict) and value:
            yield f"{margin}{_scalar(key)}:\n"
            yield from _lines(value, {}, indent + 2)
        elif isinstance(value, list) and len(_scalar(value)) > 70:
            yield f"{margin}{_scalar(key)}:\n"
            yield from (f"{margin}  - {_scalar(item)}\n" for item in value)
        else:
            yield f"{margin}{_scalar(key)}: {_scalar(value)}\n"


def _scalar(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_scalar, value))}]"
    plain = isinstance(value, str) and re.fullmatch(r"[A-Za-z_/][\w./-]*", value)
    return (
        value if plain and yaml.safe_load(value) == value else json.dumps(value, ensure_ascii=False)
    )
