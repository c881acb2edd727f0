"""Writes that leave either the whole file or none."""

import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_path(destination: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `destination` if the block succeeds."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    scratch = destination.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield scratch
        scratch.replace(destination)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")
