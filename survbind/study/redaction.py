"""Settings that can be shared: with no path, and so no user's name."""

import re
from pathlib import Path
from typing import Any

LOCAL = "(local files)"
# A hub name has one slash at most, and never starts as a path does.
_PATH = re.compile(r"(^|:)[/~.]|\\|/.*/")


def without_paths(settings: Any) -> Any:
    """A config tree in which nothing names a file or folder."""
    if isinstance(settings, dict):
        return {key: without_paths(value) for key, value in settings.items()}
    if isinstance(settings, list | tuple):
        return [without_paths(value) for value in settings]
    if isinstance(settings, Path):
        return LOCAL
    if isinstance(settings, str) and settings:
        return LOCAL if _PATH.search(settings) or Path(settings[:200]).exists() else settings
    return settings
