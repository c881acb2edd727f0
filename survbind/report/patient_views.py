"""What a patient's page shows of each slide, scan and radiograph."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from PIL import Image

from survbind.attribution.case import strongest
from survbind.attribution.evidence import Evidence, Source
from survbind.encoders.volumes import as_axial, grey_range
from survbind.io.radiographs import radiograph_shape, read_radiograph
from survbind.io.resampling import load_volume
from survbind.io.slides import open_slide
from survbind.report.patient_figures import data_uri, heat_map, radiograph_figure

_TOP = 6
_TILE_PIXELS, _RADIOGRAPH_PIXELS = 256, 900


@dataclass
class FileView:
    """One file of a bag: its `top` items, with a `picture` if it is raw, and maps by their name."""

    source: Source
    items: pd.DataFrame
    top: pd.DataFrame
    maps: dict[str, str] = field(default_factory=dict)


def view_files(evidence: Evidence, with_attention: bool) -> list[FileView]:
    """All of a patient's slides share one scale of colours."""
    views = []
    for source in evidence.sources:
        items = evidence.items.iloc[source.rows]
        view, thumbnail = FileView(source, items, _ranked(strongest(items, _TOP))), None
        if source.raw and source.kind == "window":
            view.top["picture"] = _windows(source.raw, source, view.top)
        elif source.raw:
            with open_slide(source.raw) as slide:
                thumbnail, size = slide.thumbnail(), (_TILE_PIXELS, _TILE_PIXELS)
                view.top["picture"] = [
                    data_uri(slide.read((x, y, source.side, source.side), size))
                    for x, y in view.top[["x", "y"]].to_numpy().tolist()
                ]
        if source.kind == "tile":
            columns = ["contribution", "attention"] if with_attention else ["contribution"]
            for column in [None, *columns] if thumbnail else columns:
                limit = evidence.items[column].abs().max() if column else 0
                drawn = heat_map(items, column, limit, source.side, view.top, thumbnail)
                view.maps[column or "slide"] = drawn
        views.append(view)
    return views


@dataclass(frozen=True)
class ChestView:
    """The radiograph with all `boxes`, and with the `top` regions by `risk` if any adds to it."""

    boxes: str
    risk: str | None
    top: pd.DataFrame


def view_chest(path: Path, regions: pd.DataFrame) -> ChestView:
    image, size = Image.fromarray(read_radiograph(path, _RADIOGRAPH_PIXELS)), radiograph_shape(path)
    top = regions[:0]
    if "regional_risk" in regions:
        top = _ranked(regions[regions["regional_risk"] > 0].nlargest(_TOP, "regional_risk"))
    risk = radiograph_figure(image, size, top[::-1]) if len(top) else None
    return ChestView(radiograph_figure(image, size, regions), risk, top)


def _windows(path: Path, source: Source, windows: pd.DataFrame) -> list[str]:
    """The middle axial slice of each window."""
    voxels, side = load_volume(path, source.spacing).voxels, int(source.side)
    (low, high), pictures = grey_range(voxels), []
    for x, y, z in windows[["x", "y", "z"]].to_numpy(int):
        slices = as_axial(voxels[x : x + side, y : y + side, z : z + side])
        shades = ((slices[len(slices) // 2] - low) / (high - low)).clamp(0, 1)
        pictures.append(data_uri(Image.fromarray((255 * shades).byte().numpy())))
    return pictures


def _ranked(items: pd.DataFrame) -> pd.DataFrame:
    return items.assign(rank=range(1, len(items) + 1))
