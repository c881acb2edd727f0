"""The style of all figures, and their SVG, which is the same for the same figure."""

import io
import re
import warnings
from contextlib import AbstractContextManager
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure

INK, MUTED, RULE = "#1b2430", "#596474", "#d9dee5"
BLUE, ORANGE, GREEN, PURPLE = "#1f63a8", "#c8551b", "#1d7a55", "#8a5fb0"

_STYLE: dict[Any, Any] = {
    "axes.edgecolor": MUTED,
    "axes.labelcolor": INK,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titley": 1.0,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 9,
    "grid.color": RULE,
    "grid.linewidth": 0.5,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "survbind",
    "text.color": INK,
    "text.parse_math": False,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
}


def styled() -> AbstractContextManager[None]:
    """Draw figures within this. It ignores the user's matplotlibrc, and restores it afterwards."""
    defaults = {k: v for k, v in matplotlib.rcParamsDefault.items() if k != "backend"}
    return matplotlib.rc_context(defaults | _STYLE)


def svg_of(figure: Figure) -> str:
    """An SVG file with no date in it, whose text can be selected and edited."""
    file = io.StringIO()
    with styled(), warnings.catch_warnings():
        # The viewer sets the text in its own fonts, so matplotlib's need not have every script.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(file, format="svg", metadata=metadata)
    return file.getvalue()


def inline_svg(figure: Figure | str, description: str) -> Markup:
    """A figure, or its `svg_of`, as an element of a page. Screen readers say the description."""
    svg = figure if isinstance(figure, str) else svg_of(figure)
    # Every figure numbers its groups alike, and a page's ids must differ.
    body = re.sub(r'<g id="[\w.]+"', "<g", svg.partition("<svg")[2])
    return Markup('<svg role="img" aria-label="{}"').format(description) + Markup(body)
