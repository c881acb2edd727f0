"""The regions' boxes of each image, from a table or from Chest ImaGenome."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from survbind.data.chest.imagenome import read_scene_graphs
from survbind.errors import InputError, suggestion
from survbind.io.paths import paths_in
from survbind.io.radiographs import radiograph_shape
from survbind.io.tables import MISSING_VALUE, Table, read_table
from survbind.radiology.regions import REGIONS

_CORNERS = ("x1", "y1", "x2", "y2")
_SIDES = ("width", "height")
# Annotators drag a little past the edge. This share of the image is clipped without complaint.
_OVERHANG = 0.05
_LEFT_OF = {
    REGIONS.index(name.replace("left", "right")): left
    for left, name in enumerate(REGIONS)
    if name.startswith("left")
}


def read_boxes(source: Path, images: Sequence[Path | None]) -> np.ndarray:
    """Float32 `[len(images), 29, 4]`, with NaN for a region or an image that has no box.

    Args:
        source: A folder of Chest ImaGenome's scene graphs, or a table with the columns `image`
            (relative to the table), `region`, and `x1`, `y1`, `x2`, `y2` in pixels. Where images
            were resized, `width` and `height` give the size that those pixels refer to.
        images: At least one of them must be in the source, unless all are None.
    """
    if source.is_dir():
        return read_scene_graphs(source, images)
    if not source.exists():
        raise InputError(
            f"The boxes {source} do not exist. Check the path, or leave the setting out to work "
            "without boxes."
        )
    table = read_table(source, "region")
    files, regions = _files(table), _regions(table)
    _refuse_repeats(table, files, regions)
    pixels, sizes = _pixels(table), _stated_sizes(table, files)

    rows_of: dict[Path, list[int]] = {}
    for row, file in enumerate(files):
        rows_of.setdefault(file, []).append(row)
    wanted = [image and image.resolve() for image in images]
    if any(wanted) and not any(image in rows_of for image in wanted):
        raise InputError(
            f"{source} has boxes for none of the images: its first is {files[0]}, and theirs is "
            f"{next(filter(None, wanted))}. Give each `image` relative to the table of boxes."
        )
    stated = ~np.isnan(sizes[:, 0])
    for image in rows_of.keys() & wanted:
        if not stated[rows_of[image]].all():
            sizes[rows_of[image]] = radiograph_shape(image)
    fractions = pixels / np.tile(sizes, 2)
    _refuse_outside(table, fractions, sizes, stated)
    _refuse_swapped_sides(table, files, regions, pixels)

    boxes = np.full((len(images), len(REGIONS), 4), np.nan, dtype=np.float32)
    for position, file_or_none in enumerate(wanted):
        if file_or_none in rows_of:
            rows = rows_of[file_or_none]
            boxes[position, regions[rows]] = fractions[rows].clip(0, 1)
    return boxes


def _files(table: Table) -> list[Path]:
    cells = table.text("image")
    table.forbid(cells == "", "image", "names no image", "Give the image's path.")
    folder = table.path.parent
    resolved = {cell: (paths_in(cell, folder) or [folder])[0].resolve() for cell in set(cells)}
    return [resolved[cell] for cell in cells]


def _regions(table: Table) -> np.ndarray:
    names = [" ".join(cell.casefold().replace("_", " ").split()) for cell in table.raw("region")]
    if (unknown := ~np.isin(names, REGIONS)).any():
        hint = suggestion(names[unknown.argmax()], REGIONS)
        table.forbid(
            unknown, "region", "is not one of the 29 regions", f"{hint} Rename or remove the row."
        )
    return np.array([REGIONS.index(name) if name in REGIONS else -1 for name in names])


def _refuse_repeats(table: Table, files: list[Path], regions: np.ndarray) -> None:
    first: dict[tuple[Path, int], int] = {}
    keys = zip(files, regions.tolist(), strict=True)
    repeated = np.array([first.setdefault(key, row) != row for row, key in enumerate(keys)])
    repeated &= regions >= 0
    table.forbid(repeated, "region", "already has a box in this image", "Keep one of the rows.")


def _pixels(table: Table) -> np.ndarray:
    pixels = np.stack([table.numbers(corner) for corner in _CORNERS], axis=1)
    for corner in _CORNERS:
        absent = table.text(corner, MISSING_VALUE) == ""
        table.forbid(absent, corner, "is not a coordinate", "Fill it in, or remove the row.")
    for low, high in ((0, 2), (1, 3)):
        if (empty := pixels[:, high] <= pixels[:, low]).any():
            table.forbid(
                empty,
                _CORNERS[high],
                f"is not greater than {_CORNERS[low]}",
                "Give the top left and bottom right corners, not a width and height.",
            )
    return pixels


def _stated_sizes(table: Table, files: list[Path]) -> np.ndarray:
    """Each row's width and height of the original, which any one row of an image may give."""
    if not any(side in table for side in _SIDES):
        return np.full((len(table), 2), np.nan)
    sizes = np.stack([table.numbers(side) for side in _SIDES], axis=1)
    given = ~np.isnan(sizes).all(axis=1)
    of_file = {files[row]: sizes[row] for row in np.flatnonzero(given)[::-1]}
    filled = np.array([of_file.get(file, (np.nan, np.nan)) for file in files])
    remedy = "Give the width and height of the whole original image, not of the box."
    for axis, side in enumerate(_SIDES):
        if (faulty := given & ~(sizes[:, axis] > 0)).any():
            table.forbid(faulty, side, "is not a positive size", remedy)
        if (faulty := given & (sizes[:, axis] != filled[:, axis])).any():
            table.forbid(faulty, side, "differs from an earlier row of the same image", remedy)
    return filled


def _refuse_outside(
    table: Table, fractions: np.ndarray, sizes: np.ndarray, stated: np.ndarray
) -> None:
    outside = (fractions < -_OVERHANG) | (fractions > 1 + _OVERHANG)
    outside |= np.hstack([fractions[:, :2] >= 1, fractions[:, 2:] <= 0])
    if outside.any():
        row, corner = np.argwhere(outside)[0]
        table.forbid(
            outside.sum(axis=1) > 0,
            _CORNERS[corner],
            f"is outside the image, which is {sizes[row, 0]:g} by {sizes[row, 1]:g} pixels",
            "Correct the box, or its `width` and `height`."
            if stated[row]
            else "If the image was resized, give the original's size in columns `width` and "
            "`height`. Otherwise correct the box.",
        )
    if (tiny := (fractions[:, 2:] * sizes <= 1 + _OVERHANG).all(axis=1) & (sizes[:, 0] > 1)).any():
        table.forbid(
            tiny,
            "x2",
            "puts the whole box within the first pixel",
            "Give pixels. For fractions, add columns `width` and `height` that hold 1.",
        )


def _refuse_swapped_sides(
    table: Table, files: list[Path], regions: np.ndarray, pixels: np.ndarray
) -> None:
    centres = dict(zip(zip(files, regions, strict=True), pixels[:, ::2].mean(axis=1), strict=True))
    swapped = [
        centres[file, region] > centres.get((file, _LEFT_OF.get(region)), np.inf)
        for file, region in zip(files, regions, strict=True)
    ]
    table.forbid(
        np.array(swapped),
        "region",
        "lies to the right of its left counterpart in the image",
        "Name sides as the patient's, whose right is the image's left, or unmirror the image.",
    )
