"""Reading tiles in background threads, from one slide into the next."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain, pairwise
from pathlib import Path

import numpy as np

from survbind.errors import InputError
from survbind.extraction.sweep import Sweep, Tiles
from survbind.extraction.tiling import Grid, Tiling
from survbind.io.slides import open_slide

_SLIDES_AHEAD = 2
_MOST_READERS = 16
_JOBS_AHEAD = 8


@dataclass(eq=False)
class Reading:
    """A slide on its way. `cells` grows with the tiles handed out."""

    path: Path
    sweep: Sweep | None = None
    error: InputError | None = None
    cells: list[np.ndarray] = field(default_factory=list)
    handles: ExitStack = field(default_factory=ExitStack)

    def open(self, tiling: Tiling) -> "Reading":
        try:
            slide = open_slide(self.path, tiling.resolution_of(self.path))
            self.sweep = Sweep(Grid(self.handles.enter_context(slide), tiling))
        except InputError as error:
            self.error = error
        return self

    def jobs(self) -> Iterator[Callable[[], Tiles]]:
        for job in self.sweep.jobs() if self.sweep else ():
            if self.error:
                return
            yield job


def read_tiles(
    paths: Iterable[Path], tiling: Tiling
) -> Generator[tuple[Reading, np.ndarray | None], None, None]:
    """Each slide's uint8 tiles, some at a time and in order, and then None when it is over.

    `paths` is drawn from in the caller's thread, at most three slides ahead.
    """
    readers = min(os.cpu_count() or 1, _MOST_READERS)
    opened: set[Reading] = set()
    opener, pool = ThreadPoolExecutor(1), ThreadPoolExecutor(readers)
    waiting: deque[tuple[Reading, Future[Tiles] | None]] = deque()

    def start(path: Path) -> Future[Reading]:
        opened.add(reading := Reading(path))
        return opener.submit(reading.open, tiling)

    def next_done() -> Iterator[tuple[Reading, np.ndarray | None]]:
        reading, job = waiting.popleft()
        if job is None:
            reading.handles.close()
            opened.remove(reading)
            yield reading, None
            return
        try:
            cells, tiles = job.result()
        except InputError as error:
            reading.error = reading.error or error
        else:
            if len(cells) and not reading.error:
                reading.cells.append(cells)
                yield reading, tiles

    try:
        # In pairs, so that the next slide is opened and surveyed while this one is read.
        for opening, _ in pairwise(chain(map(start, paths), [None])):
            assert opening is not None
            reading = opening.result()
            for job in reading.jobs():
                waiting.append((reading, pool.submit(job)))
                while len(waiting) > readers + _JOBS_AHEAD:
                    yield from next_done()
            waiting.append((reading, None))
            while len(opened) > _SLIDES_AHEAD:
                yield from next_done()
        while waiting:
            yield from next_done()
    finally:
        # No thread may be inside a slide when it closes.
        opener.shutdown(cancel_futures=True)
        pool.shutdown(cancel_futures=True)
        for reading in opened:
            reading.handles.close()
