"""An extractor that reads one file ahead and logs its work. As a script, it runs a job."""

import os
import sys
import time
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from survbind.encoders import FeatureStore
from survbind.errors import InputError
from survbind.extraction.base import Extracted, Extractor
from survbind.extraction.entries import Entries
from survbind.extraction.job import Job


class Numbers(Extractor):
    def __init__(self, on_file=lambda path: None):
        self.on_file = on_file

    def key(self):
        return "0" * 32

    def inspect(self, path):
        pass

    def extract(self, paths, device):
        for path, _ in pairwise(chain(paths, [None])):
            with Path("work.log").open("a") as log:
                log.write(f"{path.stem} {os.getpid()}\n")
            self.on_file(path)
            if (text := path.read_text()) == "bad":
                yield path, InputError(f"{path} is bad.")
                continue
            numbers = np.array(text.split(), dtype=np.float32).reshape(-1, 1)
            yield path, Extracted(numbers, np.zeros((len(numbers), 2)), {}, Image.new("L", (4, 4)))


def run(paths, **options):
    extractor = Numbers(**options)
    entries = Entries(FeatureStore(Path("store")), "toy", extractor)
    return Job(extractor, entries, torch.device("cpu")).run(paths)


def work():
    log = Path("work.log")
    return [line.split() for line in log.read_text().splitlines()] if log.exists() else []


def wait_until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


if __name__ == "__main__":
    held, *files = sys.argv[1:]
    run(
        map(Path, files),
        on_file=lambda p: wait_until(lambda: p.stem != held or Path("go").exists()),
    )
