"""Finding a trained modality's columns, in its side table or in the main table."""

from dataclasses import replace

import numpy as np

from survbind.io.tables import MISSING_VALUE, Table, label_key


def wherever_they_are(columns: list[str], side: Table | None, main: Table) -> Table:
    """A table with each of the `columns`, from whichever of the two has its values.

    Args:
        columns: Those that may be taken from the main table.
        side: The side table, joined to the main one, if there is such a file.
        main: The table of patients.
    """
    borrowed = [name for name in columns if name in main and _is_fuller(name, main, side)]
    if side is None or len(borrowed) == len(columns) > 0:
        return main
    return with_columns(side, {name: main.raw(name) for name in borrowed})


def with_columns(table: Table, columns: dict[str, np.ndarray]) -> Table:
    """A copy in which each of the `columns` has these cells."""
    if not columns:
        return table
    added = [name for name in columns if name not in table]
    cells = np.hstack([table.cells, np.full((len(table), len(added)), "", object)])
    table = replace(table, header=table.header + added, cells=cells, taken_from=table.whole)
    for name, own in columns.items():
        table.raw(name)[:] = own.tolist()
    return table


def _is_fuller(column: str, main: Table, side: Table | None) -> bool:
    if side is None or column not in side:
        return True
    ours, theirs = (
        np.array([label_key(cell) for cell in own.text(column, MISSING_VALUE)], object)
        for own in (main, side)
    )
    if ((ours == "") | (ours == theirs)).all():
        return False
    main.forbid(
        (theirs != "") & (ours != theirs),
        column,
        f"differs from this patient's value in {side.path}",
        "Keep the column in one of the two tables.",
    )
    return True
