"""The figures of a patient's page. Pictures are JPEG data, so that the page is one file."""

import base64
import io

import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import LinearSegmentedColormap, to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import PercentFormatter
from PIL import Image

from survbind.io.slides import Thumbnail
from survbind.metrics.chest import CORNERS
from survbind.report.figures import BLUE, GREEN, INK, MUTED, ORANGE, inline_svg, styled

_SIGNED = LinearSegmentedColormap.from_list("signed", [BLUE, "#eef0f3", ORANGE])
_WEIGHT = LinearSegmentedColormap.from_list("weight", ["#eef0f3", GREEN])
_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
_PIXELS, _DPI = 900, 180


def survival_figure(curves: pd.DataFrame, horizons: dict[float, float], time_label: str) -> Markup:
    with styled():
        figure = Figure((9, 2.8))
        axes = figure.add_axes((0.08, 0.17, 0.9, 0.79))
        axes.plot(curves["patient"], color=INK, linewidth=2, label="This patient")
        if "average" in curves:
            axes.plot(curves["average"], "--", color=MUTED, label="Average patient")
            axes.legend(loc="best")
        axes.plot(list(horizons), list(horizons.values()), "o", color=INK, clip_on=False)
        axes.set(xlim=(0, curves.index[-1]), ylim=(0, 1.02), xlabel=time_label, ylabel="Event-free")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(axis="y")
    return inline_svg(figure, "The predicted survival curve")


def heat_map(
    tiles: pd.DataFrame,
    column: str | None,
    limit: float,
    side: float,
    marked: pd.DataFrame,
    slide: Thumbnail | None,
) -> str:
    """Tiles coloured by `column` up to `limit`, with those that are `marked` numbered by `rank`."""
    corners = tiles[["x", "y"]].to_numpy(float)
    if slide:
        low = np.array(slide.origin, float)
        high = low + slide.scale * np.array(slide.image.size)
    else:
        low, high = corners.min(axis=0) - side / 2, corners.max(axis=0) + 1.5 * side
    with styled():
        figure, axes = _canvas(low, high, slide.image if slide else None, grey=column is not None)
        if column:
            share = tiles[column].to_numpy() / (limit or 1)
            colours = _WEIGHT(share) if column == "attention" else _SIGNED((1 + share) / 2)
            colours[:, 3] = 0.2 + 0.5 * np.abs(share) if slide else 1
            squares = list(corners[:, None] + side * _SQUARE)
            axes.add_collection(PolyCollection(squares, facecolors=colours, antialiaseds=False))
        for rank, x, y in marked[["rank", "x", "y"]].to_numpy():
            _numbered_box(axes, (x, y, x + side, y + side), int(rank), INK)
        return _drawn(figure)


def radiograph_figure(image: Image.Image, size: tuple[int, int], regions: pd.DataFrame) -> str:
    """Boxes in an image of `size` pixels. Those with a `rank` are numbered, and shaded by risk."""
    with styled():
        figure, axes = _canvas(np.zeros(2), np.array(size, float), image, grey=False)
        for _, region in regions.iterrows():
            x1, y1, x2, y2 = region[CORNERS]
            if "rank" in region:
                shade = to_rgba(
                    ORANGE, 0.25 * region["regional_risk"] / regions["regional_risk"].max()
                )
                _numbered_box(axes, (x1, y1, x2, y2), int(region["rank"]), ORANGE, shade)
            else:
                axes.add_patch(
                    Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, ec="#7fd0ff", lw=0.6)
                )
        return _drawn(figure)


def data_uri(image: Image.Image) -> str:
    file = io.BytesIO()
    image.convert("RGB").save(file, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def _canvas(
    low: np.ndarray, high: np.ndarray, picture: Image.Image | None, grey: bool
) -> tuple[Figure, Axes]:
    """Under colours that carry meaning, a picture is `grey`: a stain's own would mix with them."""
    width, height = np.maximum((high - low) / (high - low).max() * _PIXELS, 32) / _DPI
    figure = Figure((width, height), dpi=_DPI)
    axes = figure.add_axes((0, 0, 1, 1))
    if picture:
        pixels = np.asarray((picture.convert("L") if grey else picture).convert("RGB"))
        axes.imshow(pixels, extent=(low[0], high[0], high[1], low[1]), aspect="auto")
    axes.set(xlim=(low[0], high[0]), ylim=(high[1], low[1]))
    axes.set_axis_off()
    return figure, axes


def _numbered_box(
    axes: Axes,
    box: tuple[float, float, float, float],
    number: int,
    colour: str,
    shade: tuple[float, float, float, float] = (0, 0, 0, 0),
) -> None:
    x1, y1, x2, y2 = box
    axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fc=shade, ec=colour, lw=1))
    # Beside the corner, so that the number does not hide a small tile; inside, at the top edge.
    bottom, top = axes.get_ylim()
    at_edge = y1 - top < 0.06 * max(bottom - top, np.ptp(axes.get_xlim()))
    tag = {"facecolor": colour, "linewidth": 0, "pad": 1.2}
    axes.annotate(
        str(number),
        (x1, y1),
        (1, -1 if at_edge else 1),
        textcoords="offset points",
        va="top" if at_edge else "bottom",
        color="white",
        fontsize=13,
        bbox=tag,
        annotation_clip=False,
    )


def _drawn(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="tiff")
    return data_uri(Image.open(file))
