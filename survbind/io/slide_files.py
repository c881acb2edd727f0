"""The files that make up a slide, and whether they are whole."""

import configparser
import struct
from functools import lru_cache
from pathlib import Path
from typing import Any

from survbind.errors import InputError
from survbind.io.slide_errors import damaged, truncated

_WHOLE_SLIDE = "1.2.840.10008.5.1.4.1.1.77.1.6"
_SERIES_TAG = 0x0020000E
_END_OF_FRAMES = b"\xfe\xff\xdd\xe0\0\0\0\0"
_MOST_PADDING = 2**12
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_TIFF_TYPE_BYTES = {3: 2, 4: 4, 5: 8, 12: 8, 13: 4, 16: 8, 18: 8}


def slide_files(path: Path) -> list[Path]:
    """All the files that hold a slide, starting with the one to open."""
    if path.is_dir() or is_dicom(path):
        return _dicom_series(path)
    if path.suffix.lower() == ".mrxs":
        folder = path.with_suffix("")
        if not (folder / "Slidedat.ini").is_file():
            raise InputError(
                f"{path} is only a preview: a MIRAX slide's pixels lie in the folder {folder}, "
                "with Slidedat.ini. Copy that folder too."
            )
        return [path, *_visible_files(folder)]
    if path.suffix.lower() in (".vms", ".vmu"):
        return [path, *_named_in(path)]
    return [path]


def is_dicom(path: Path) -> bool:
    return _start(path)[128:] == b"DICM"


def is_tiff(path: Path) -> bool:
    return _start(path).startswith(_TIFF_STARTS)


def require_whole_tiff(path: Path) -> None:
    """Refuse a TIFF whose directories point past its end. Readers would blame its format."""
    size = path.stat().st_size
    with path.open("rb") as stream:
        start = stream.read(4)
        order = "<" if start.startswith(b"II") else ">"
        count, offset = ("Q", "Q") if b"+" in start else ("H", "I")
        inline = struct.calcsize(order + offset)

        def require(end: int) -> None:
            if end > size:
                raise truncated(path, end)

        def read(layout: str) -> Any:
            require(stream.tell() + (length := struct.calcsize(order + layout)))
            return struct.unpack(order + layout, stream.read(length))

        stream.seek(inline)
        seen = {0}
        while (directory := read(offset)[0]) not in seen:
            seen.add(directory)
            require(directory)
            stream.seek(directory)
            for _ in range(read(count)[0]):
                _, kind, values, place = read(f"HH{offset}{offset}")
                if (length := values * _TIFF_TYPE_BYTES.get(kind, 1)) > inline:
                    require(place + length)


def require_whole_dicom(path: Path) -> None:
    import pydicom

    size = path.stat().st_size
    with path.open("rb") as stream:
        if pydicom.filereader.read_file_meta_info(path).TransferSyntaxUID.is_encapsulated:
            stream.seek(max(0, size - _MOST_PADDING))
            if _END_OF_FRAMES not in stream.read():
                raise truncated(path, size + len(_END_OF_FRAMES))
            return
        pydicom.dcmread(stream, stop_before_pixels=True)
        start = stream.tell() + 12
        if size < (end := start + int.from_bytes(stream.read(12)[8:], "little")):
            raise truncated(path, end)


def _start(path: Path) -> bytes:
    try:
        with path.open("rb") as stream:
            return stream.read(132)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error


def _visible_files(folder: Path) -> list[Path]:
    return sorted(f for f in folder.iterdir() if f.is_file() and not f.name.startswith("."))


def _named_in(index: Path) -> list[Path]:
    """The pictures that a Hamamatsu index file lists."""
    parser = configparser.ConfigParser(interpolation=None, strict=False, delimiters=["="])
    try:
        parser.read(index, encoding="latin-1")
    except configparser.Error as error:
        raise damaged(index, "it is not a Hamamatsu index") from error
    names = {name for section in parser.values() for name in section.values()}
    return [file for file in _visible_files(index.parent) if file.name in names]


def _dicom_series(path: Path) -> list[Path]:
    """The series that a file belongs to, or the only one in a folder."""
    folder = path if path.is_dir() else path.parent
    series = {file: _slide_series(file) for file in _visible_files(folder)}
    if path.is_dir():
        if len(found := set(series.values()) - {None}) != 1:
            raise InputError(
                f"The folder {path} holds {len(found)} DICOM slides, and must hold one. "
                "Name a file of the slide instead."
            )
        wanted = found.pop()
    elif (wanted := _slide_series(path)) is None:
        raise InputError(
            f"{path} is DICOM, but not a whole-slide image, or its header is truncated. "
            "Check that this is the right file."
        )
    return [file for file, identifier in series.items() if identifier == wanted] or [path]


def _slide_series(file: Path) -> str | None:
    return _read_series(file, file.stat().st_ctime_ns)


@lru_cache(maxsize=2**16)  # each of a folder's slides asks about all its files
def _read_series(file: Path, changed: int) -> str | None:
    from pydicom.filereader import read_partial

    try:
        with file.open("rb") as stream:
            header = read_partial(stream, stop_when=lambda tag, *_: tag > _SERIES_TAG)
        return str(header.SeriesInstanceUID) if header.SOPClassUID == _WHOLE_SLIDE else None
    except Exception:  # a folder may hold any other file, and pydicom has no one error for those
        return None
