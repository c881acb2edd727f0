"""Reports and notes, in plain text or in a PDF with a text layer."""

import logging
from functools import lru_cache
from pathlib import Path

from survbind.errors import InputError
from survbind.io.text import read_text

# About 2,000 pages. A pathology report has a few thousand characters.
MAX_CHARACTERS = 5_000_000
MAX_PDF_PAGES = 2_000
MAX_PDF_BYTES = 500 * 10**6
FEWEST_WORDS = 6  # a shorter cell is more likely a category or a remark than a report

SUFFIXES = (".txt", ".text", ".md", ".pdf")
OTHER_FORMATS = (".doc", ".docx", ".rtf", ".odt", ".html", ".xml", ".json")


def read_report(path: Path) -> str:
    suffix, status = path.suffix.lower(), path.stat()
    if suffix in OTHER_FORMATS:
        raise InputError(f"{path} is not plain text or PDF. Export its text to a .txt file.")
    if suffix == ".pdf":
        _require_within(path, status.st_size, MAX_PDF_BYTES, "bytes")
        return _pdf_text(path.resolve(), status.st_mtime_ns, status.st_size)
    _require_within(path, status.st_size, 4 * MAX_CHARACTERS, "bytes")
    text = read_text(path)
    _require_within(path, len(text), MAX_CHARACTERS, "characters")
    return text


def _require_within(path: Path, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise InputError(
            f"{path} has over {limit:,} {unit}, the limit for one report. Check that it is one "
            "patient's, and cut it into several files if so."
        )


@lru_cache(maxsize=2**14)
def _pdf_text(path: Path, *version: int) -> str:
    """Kept for each `version` of the file, since a report is read to check it and to encode it."""
    import pypdf

    # Its remarks on a file's syntax name no file, and a user can do nothing about them.
    logging.getLogger("pypdf").setLevel(logging.ERROR)
    try:
        pages = pypdf.PdfReader(path).pages
        _require_within(path, len(pages), MAX_PDF_PAGES, "pages")
        texts, length = [], 0
        for page in pages:
            texts.append(page.extract_text())
            length += len(texts[-1])
            _require_within(path, length, MAX_CHARACTERS, "characters")
        scanned = [n for n, text in enumerate(texts) if not text.strip() and len(pages[n].images)]
    except InputError:
        raise
    except (pypdf.errors.FileNotDecryptedError, pypdf.errors.DependencyError) as error:
        raise InputError(f"{path} is encrypted. Save a copy with no password.") from error
    except Exception as error:  # a damaged file can fail anywhere in the parser
        raise InputError(
            f"{path} is damaged, or is not a PDF ({error}). Copy or export it again."
        ) from error
    if scanned or not "".join(texts).strip():
        where = f" on page {scanned[0] + 1}" if 0 < len(scanned) < len(texts) else ""
        raise InputError(
            f"{path} has no text layer{where}, as a scan has none. Run OCR on it, with OCRmyPDF "
            "for instance, or give its text as a .txt file."
        )
    # A broken font map can give half of a surrogate pair, which no encoder accepts.
    return "\n".join(texts).encode(errors="replace").decode()
