"""Slide extraction beside LazySlide and a plain `read_region` DataLoader, and its peak memory.

The slides are generated: a square of tissue on glass, repeated from a real TCGA slide when
SURVBIND_DATA is set, and simulated otherwise. For reading alone, everyone is handed the same tiles.
End to end, survbind also finds the tissue and draws its thumbnail, while the peers are handed its
tiles and the same network, and to keep the run short encode only the first of them. A peer's best
is its fastest reader and worker count, with half precision. Loading a network is never timed.
"""

import argparse
import importlib.util
import os
import resource
import shutil
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import openslide
import torch
from PIL import Image
from timing import DEVICE
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

from survbind.encoders import open_clip_text
from survbind.encoders.tiles import OpenClipTiles, TimmTiles
from survbind.encoders.weights import model_folder
from survbind.extraction.slide_stream import read_tiles
from survbind.extraction.slides import SlideExtractor, Tiling
from survbind.extraction.sweep import Sweep
from survbind.extraction.tiling import Grid
from survbind.io.slides import open_slide
from survbind.precision import fast_dtype
from survbind.synthetic.slides import draw_slide, write_large_slide, write_slide

CORES = os.cpu_count()
BATCH, PIXELS = 32, 224
# An .svs holds RGB JPEG, as Aperio's scanners write it. The .tiff holds subsampled YCbCr.
SLIDES = {
    "20x, pyramid": (0.5, True, "svs"),
    "40x, pyramid": (0.25, True, "svs"),
    "20x, one level": (0.5, False, "svs"),
    "40x, one level": (0.25, False, "svs"),
    "20x, pyramid, 4:2:0": (0.5, True, "tiff"),
}


class Loaded(OpenClipTiles):
    """Loads its network once."""

    def __init__(self, device):
        super().__init__()
        self.network = super().load(device)

    def load(self, device):
        return self.network


class Regions(Dataset):
    """The usual loader: `read_region` from the best level, and averaged down if need be."""

    def __init__(self, path, coords, side, transform):
        self.path, self.coords, self.side, self.transform = path, coords, side, transform
        self.slide = None

    def __len__(self):
        return len(self.coords)

    def __getitem__(self, index):
        self.slide = self.slide or openslide.OpenSlide(self.path)
        level = self.slide.get_best_level_for_downsample(1.01 * self.side / PIXELS)
        side = round(self.side / self.slide.level_downsamples[level])
        tile = self.slide.read_region(self.coords[index].tolist(), level, (side, side))
        tile = tile.convert("RGB").resize((PIXELS, PIXELS), Image.Resampling.BOX)
        return self.transform(tile)


class Plain:
    name = "read_region"
    settings = ({"workers": 0}, {"workers": CORES})

    def __init__(self, path, coords, side, workers):
        self.loader = lambda transform: DataLoader(
            Regions(path, coords, side, transform), BATCH, num_workers=workers
        )

    def read(self):
        for _ in self.loader(np.array):
            pass

    @torch.inference_mode()
    def extract(self, network, transform, device, half):
        with torch.autocast(device.type, fast_dtype(device), enabled=half):
            return torch.cat([network(x.to(device)).float().cpu() for x in self.loader(transform)])


class Lazy:
    name = "LazySlide"
    settings = (
        {"workers": 0, "reader": None},
        *(
            {"workers": CORES, "reader": reader}
            for reader in ("openslide", "tiffslide", "fastslide")
            if importlib.util.find_spec(reader)
        ),
    )

    def __init__(self, path, coords, side, workers, reader):
        import wsidata

        self.slide, self.workers = wsidata.open_wsi(path, store=None, reader=reader), workers
        spec = wsidata.TileSpec.from_wsidata(self.slide, PIXELS, mpp=1.0)
        assert spec.base_width == side
        wsidata.io.add_tiles(self.slide, "tiles", coords, spec, np.zeros(len(coords), int))

    def read(self):
        for _ in DataLoader(self.slide.ds.tile_images(), BATCH, num_workers=self.workers):
            pass

    def extract(self, network, transform, device, half):
        import lazyslide

        return lazyslide.tl.feature_extraction(
            self.slide,
            lambda images: network(images).float(),  # it cannot store bfloat16
            model_name="vit",
            transform=transform,
            device=str(device),
            amp=half,
            autocast_dtype=fast_dtype(device),
            num_workers=self.workers,
            pbar=False,
            return_features=True,
        )


def timed(count, work, rounds=1):
    """Tiles a second in the best round, and what the work gave."""
    seconds = []
    for _ in range(rounds):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return count / min(seconds), result


def tissue_pixels():
    if data := os.environ.get("SURVBIND_DATA"):
        with open_slide(Path(data, "formats", "tcga-cr-7395-01a-01-ts1.svs")) as slide:
            return np.array(slide.read((1500, 1500, 1024, 1024), (1024, 1024))), "real"
    return draw_slide(np.random.default_rng(0), 0.0, 2048)[512:-512, 512:-512], "simulated"


def compare(path, peers, ours, network, device, size):
    """One slide's column of the table."""
    extractor = SlideExtractor(ours)
    tiles = np.concatenate([t for _, t in read_tiles([path], Tiling()) if t is not None])
    count = len(tiles)
    sample = torch.from_numpy(tiles[: size.sample])
    rates = {"tiles": count}

    def find_and_read():
        (reading,) = {reading for reading, _ in read_tiles([path], Tiling())}
        return np.concatenate(reading.cells)

    def read():
        with open_slide(path) as slide, ThreadPoolExecutor(CORES) as pool:
            sweep = Sweep(Grid(slide, Tiling()))
            sweep.worth_reading[:] = False
            sweep.worth_reading[cells[:, 1], cells[:, 0]] = True
            assert sum(pool.map(lambda job: len(job()[1]), sweep.jobs())) == count

    def encode():
        for batch in sample.split(BATCH if device.type == "cpu" else 4 * BATCH):
            ours.network(batch).cpu()

    rates["reading: survbind, finding the tissue too"], cells = timed(count, find_and_read)
    reading = rates["reading: survbind"] = timed(count, read, size.rounds)[0]
    ours.network(sample[:BATCH])
    encoding = rates["encoding: survbind"] = timed(len(sample), encode)[0]
    whole, (_, result) = timed(count, lambda: next(extractor.extract([path], device)))
    rates["end to end: survbind"] = whole

    steps = network.preprocess_cfg
    transform = v2.Compose(
        [v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize(steps["mean"], steps["std"])]
    )
    side, first = result.attributes["patch_size_level0"], result.coords[: size.sample]
    best_reading, defaults, notes = [], [], {}
    for peer in peers:
        tried = {}
        for index, setting in enumerate(peer.settings):
            work = peer(path, result.coords, side, **setting).read
            tried[index] = timed(count, work)[0]
        best = peer.settings[max(tried, key=tried.get)]
        work = peer(path, result.coords, side, **best).read
        best_reading.append(max(*tried.values(), timed(count, work, size.rounds - 1)[0]))
        notes[f"{peer.name}'s best"] = ", ".join(f"{k} {v}" for k, v in best.items())
        rates[f"reading: {peer.name}, defaults"] = tried[0]
        rates[f"reading: {peer.name}, best"] = best_reading[-1]
        for label, setting, half in [("defaults", peer.settings[0], False), ("best", best, True)]:
            extract = peer(path, first, side, **setting).extract
            rate, vectors = timed(len(first), partial(extract, network, transform, device, half))
            rates[f"end to end: {peer.name}, {label}"] = rate
            if not half:
                defaults.append(rate)
                fast = torch.from_numpy(result.features[: len(first)])
                cosine = torch.cosine_similarity(torch.as_tensor(vectors), fast).min()
                notes[f"lowest cosine with {peer.name}'s float32"] = f"{cosine:.4f}"
    order = ["tiles", "reading", "encoding", "end to end"]
    rows = sorted(rates.items(), key=lambda row: order.index(row[0].split(":")[0]))
    return {name: f"{rate:,.0f}" for name, rate in rows} | {
        "reading / the faster peer's best": f"{reading / max(best_reading):.1f}x",
        "end to end / the faster peer's defaults": f"{whole / max(defaults):.1f}x",
        "end to end / the slower stage alone": f"{whole / min(reading, encoding):.0%}",
        **notes,
    }


def peak_memory(encoder, paths, device):
    """Tiles encoded, and the process's peak megabytes after each slide."""
    torch.set_num_threads(CORES)
    unit = 1e6 if sys.platform == "darwin" else 1e6 / 1024
    count, peaks = 0, []
    for _, result in SlideExtractor(encoder).extract(paths, device):
        count += len(result.features)
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit)
    return count, peaks


def memory(folder, tissue, device, size):
    def in_new_process(encoder, paths):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            return pool.submit(peak_memory, encoder, paths, device).result()

    side = size.huge
    band = [(0, side // 2, side, 2048)]
    path = write_large_slide(folder / "huge.svs", side, tissue, 0.5, band, pyramid=False)
    count, peaks = in_new_process(OpenClipTiles(), [path])
    print(
        f"Peak memory, {side:,} px a side at 20x, one level, a band of {count:,} tiles across it, "
        f"ViT-B/32: {peaks[-1]:,.0f} MB"
    )
    path.unlink()
    small = write_slide(folder / "small.svs", tissue[:448, :896], 0.5)
    paths = [shutil.copy(small, folder / f"small-{index}.svs") for index in range(size.small)]
    count, peaks = in_new_process(TimmTiles(), paths)
    marks = [len(paths) // 10, len(paths) // 2, len(paths)]
    figures = ", ".join(f"{peaks[mark - 1]:,.0f} MB after {mark:,}" for mark in marks)
    print(f"Peak memory, small slides of {count // len(paths)} tiles, ResNet-18: {figures}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it runs")
    parser.add_argument("--only", choices=["speed", "memory"])
    parser.add_argument("--device", type=torch.device, default=DEVICE)
    options = parser.parse_args()
    size = argparse.Namespace(
        side=40_000, microns=7_000, sample=224, rounds=2, huge=100_000, small=2_000
    )
    if options.quick:
        size = argparse.Namespace(side=6_000, microns=900, sample=8, rounds=2, huge=3_000, small=20)
    torch.set_num_threads(CORES)
    tissue, kind = tissue_pixels()
    print(f"{CORES} cores, {options.device}, {fast_dtype(options.device)}, {kind} tissue")
    with tempfile.TemporaryDirectory() as scratch:
        # First, since a new process starts from its parent's peak.
        if options.only != "speed":
            memory(Path(scratch), tissue, options.device, size)
        if options.only != "memory":
            speed(Path(scratch), tissue, options.device, size)


def speed(folder, tissue, device, size):
    peers = [Plain]
    try:
        import lazyslide
    except ImportError:
        print("LazySlide is skipped, as it is not installed: pip install lazyslide")
    else:
        print(f"LazySlide {lazyslide.__version__}")
        warnings.simplefilter("ignore")
        peers.append(Lazy)
    ours = Loaded(device)
    network = open_clip_text.load_network(model_folder(ours.model)).visual.to(device)
    with torch.inference_mode():
        network(torch.zeros(1, 3, PIXELS, PIXELS, device=device))
    columns = {}
    for name, (resolution, pyramid, suffix) in SLIDES.items():
        extent = round(size.microns / resolution)
        area = [((size.side - extent) // 2,) * 2 + (extent,) * 2]
        path = folder / f"slide.{suffix}"
        write_large_slide(path, size.side, tissue, resolution, area, pyramid)
        columns[name] = compare(path, peers, ours, network, device, size)
        path.unlink()
    print(f"\n| Tiles a second, {size.side:,} px a side, ViT-B/32 | {' | '.join(columns)} |")
    print("|---" * (len(columns) + 1) + "|")
    for row in next(iter(columns.values())):
        print(f"| {row} | {' | '.join(column[row] for column in columns.values())} |")


if __name__ == "__main__":
    main()
