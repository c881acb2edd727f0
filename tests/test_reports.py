"""Reports in PDF, and the limits on text."""

import os
from pathlib import Path

import pypdf
import pytest
from matplotlib import rc_context
from matplotlib.figure import Figure
from PIL import Image

from survbind import InputError
from survbind.io.reports import MAX_CHARACTERS, read_report

LINES = ["FINAL DIAGNOSIS: adenocarcinoma.", "Margins are free."]


@pytest.fixture(scope="module")
def pdfs(tmp_path_factory):
    folder, figure = tmp_path_factory.mktemp("pdfs"), Figure()
    for height, line in zip((0.8, 0.6), LINES, strict=True):
        figure.text(0.1, height, line)
    with rc_context({"pdf.use14corefonts": True}):
        figure.savefig(folder / "typed.pdf")
    Image.new("L", (20, 20)).save(folder / "scan.pdf")
    (folder / "cut.pdf").write_bytes((folder / "typed.pdf").read_bytes()[:400])
    mixed, locked, restricted = (pypdf.PdfWriter(clone_from=folder / "typed.pdf") for _ in range(3))
    mixed.append(folder / "scan.pdf")
    locked.encrypt("secret")
    restricted.encrypt("", "owner")
    for name, writer in {"mixed": mixed, "locked": locked, "restricted": restricted}.items():
        writer.write(folder / f"{name}.pdf")
    return folder


@pytest.mark.parametrize("name", ["typed", "restricted"])
def test_a_pdf_gives_its_text(pdfs, name):
    assert read_report(pdfs / f"{name}.pdf").split() == " ".join(LINES).split()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("scan", "no text layer, .*OCR"),
        ("mixed", "no text layer on page 2"),
        ("locked", "is encrypted"),
        ("cut", "is damaged"),
    ],
)
def test_a_pdf_that_cannot_be_read_gets_its_true_cause(pdfs, name, cause):
    with pytest.raises(InputError, match=cause):
        read_report(pdfs / f"{name}.pdf")


def test_a_text_over_the_limit_is_refused():
    Path("long.txt").write_text("x" * MAX_CHARACTERS)
    assert len(read_report(Path("long.txt"))) == MAX_CHARACTERS
    Path("long.txt").write_text("x" * (MAX_CHARACTERS + 1))
    with pytest.raises(InputError, match="over 5,000,000 characters"):
        read_report(Path("long.txt"))


@pytest.mark.skipif("SURVBIND_DATA" not in os.environ, reason="needs the real data")
def test_a_real_pathology_report():
    text = read_report(Path(os.environ["SURVBIND_DATA"]) / "formats" / "colon-1.pdf")
    assert "adenocarcinoma" in text.lower()
