"""Why a slide cannot be read, in words that name the cause and the remedy."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from survbind.errors import InputError

MOST_PIXELS_AT_ONCE = 16_384**2
CONVERT = "Convert it to a tiled TIFF, as with `vips tiffsave IN OUT.tiff --tile --pyramid`."


def truncated(path: Path, needed: int) -> InputError:
    return InputError(
        f"{path} is truncated: it has {path.stat().st_size:,} bytes of at least {needed:,}. "
        "Copy or download it again."
    )


def damaged(path: Path, cause: object) -> InputError:
    return InputError(f"{path} is damaged ({cause}). Copy or download it again.")


@contextmanager
def as_damage(path: Path) -> Iterator[None]:
    """Blame the file for any error, since garbled bytes can make a parser raise anything."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise damaged(path, error) from error


def not_colour(path: Path) -> InputError:
    return InputError(
        f"{path} is not an RGB picture. A slide must be a brightfield scan in colour: "
        "check that this is the right file."
    )


def require_decodable(path: Path, width: int, height: int) -> None:
    if width * height > MOST_PIXELS_AT_ONCE:
        raise InputError(
            f"{path} stores {width:,} x {height:,} pixels in one piece, and the limit is "
            f"{MOST_PIXELS_AT_ONCE:,}. {CONVERT}"
        )
