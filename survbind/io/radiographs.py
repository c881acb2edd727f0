"""Frontal chest radiographs in DICOM, PNG, JPEG or TIFF, brought to one size and contrast."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from survbind.errors import InputError
from survbind.io.chest_pose import SIDE, wrong_pose
from survbind.io.dicom import is_dicom
from survbind.io.dicom_radiographs import dicom_pixels, dicom_shape
from survbind.io.pictures import require_intact

# Percentiles, so that a burnt-in marker or a dead pixel does not set the contrast.
_BLACK_AND_WHITE = (0.5, 99.5)
_QUARTER_TURNS = (5, 6, 7, 8)  # values of the EXIF orientation
_TURNS = (
    "",
    "turn it 90 degrees anticlockwise",
    "turn it 180 degrees",
    "turn it 90 degrees clockwise",
)


def read_radiograph(path: Path, size: int) -> np.ndarray:
    """The image stretched to `[size, size]`, as uint8 with bone white.

    Contrast comes from the pixels alone, never from a DICOM window, so that it does not depend on
    the format.
    """
    with _reading(path):
        pixels = dicom_pixels(path) if is_dicom(path) else _picture_pixels(path, size)
    if not np.isfinite(pixels).all():
        raise InputError(f"{path} has NaN or infinite pixels. Export it again.")
    # Scaled before resampling, so that rounding is the same at every bit depth and polarity.
    pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1)
    small = np.asarray(Image.fromarray(pixels).resize((size, size), Image.Resampling.BILINEAR))
    black, white = np.percentile(small, _BLACK_AND_WHITE)
    if white - black < 1e-4:
        raise InputError(
            f"{path} is blank: nearly every pixel has the same value. Export the radiograph "
            "again, keeping its bit depth, or leave it out."
        )
    return np.rint(255 * np.clip((small - black) / (white - black), 0, 1)).astype(np.uint8)


def radiograph_shape(path: Path) -> tuple[int, int]:
    """The width and height in pixels, as a viewer shows them, from the header alone."""
    with _reading(path):
        if is_dicom(path):
            return dicom_shape(path)
        with Image.open(path) as image:
            # The PNG class's own `getexif` decodes the whole image.
            turned = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in _QUARTER_TURNS
            return (image.height, image.width) if turned else image.size


def pose_fault(path: Path) -> str:
    """Read the whole radiograph, and say how it is inverted or turned. Empty if it is upright."""
    inverted, turns = wrong_pose(read_radiograph(path, SIDE) / np.float32(255))
    faults = [("inverted, with bone black", "invert it")] if inverted else []
    if turns:
        faults.append(("upside down" if turns == 2 else "to lie on its side", _TURNS[turns]))
    if not faults:
        return ""
    causes, remedies = (" and ".join(words) for words in zip(*faults, strict=True))
    return (
        f"{path} appears {causes}. Look at it, and {remedies}: it must be an upright frontal "
        "chest with bone white. If it already is, crop it to the chest, or leave it out."
    )


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    if not path.is_file():
        cause = "is a folder" if path.is_dir() else "does not exist"
        raise InputError(f"The image {path} {cause}. Give the path of one radiograph's file.")
    if path.stat().st_size == 0:
        raise InputError(f"{path} is an empty file. Copy or export it again.")
    try:
        yield
    except (InputError, MemoryError):
        raise
    except PermissionError as error:
        raise InputError(f"{path} may not be read by this user. Change its permissions.") from error
    except UnidentifiedImageError as error:
        raise InputError(
            f"{path} is not a DICOM, PNG, JPEG or TIFF image, or its header is damaged. "
            "Export it in one of those formats."
        ) from error
    except Exception as error:  # each decoder has its own errors for a damaged file
        cause = " ".join(str(error).split()) or type(error).__name__
        raise InputError(
            f"{path} is truncated or damaged ({cause}). Copy or export it again."
        ) from error


def _picture_pixels(path: Path, size: int) -> np.ndarray:
    with Image.open(path) as image:
        require_intact(path.read_bytes())
        # A JPEG decodes several times faster at a fraction of its size.
        image.draft("L", (2 * size, 2 * size))
        # Pillow turns a TIFF whose zero is white the right way round at 8 bits only.
        inverted = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith(("I", "F")):  # converting these would clip them at 255
            return np.asarray(image, dtype=np.float32) * (-1 if inverted else 1)
        if not image.has_transparency_data:
            return np.asarray(image.convert("L"), dtype=np.float32)
        pixels = np.asarray(image.convert("RGBA").convert("LA"), dtype=np.float32)
        return pixels[..., 0] * (pixels[..., 1] / 255)  # what is transparent is black, like air
