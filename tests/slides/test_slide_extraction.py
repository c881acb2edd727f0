import gc
import os
import shutil
import threading
import tracemalloc
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import simplejpeg
import tifffile
import torch
from PIL import Image, ImageDraw, ImageFilter
from slide_formats import difference, read_region, write_dicom, write_leica

from survbind.encoders.tiles import TimmTiles
from survbind.errors import InputError
from survbind.extraction.slides import SlideExtractor, Tiling
from survbind.extraction.tissue import tissue_share
from survbind.synthetic.slides import GLASS, draw_slide, write_large_slide, write_slide

CPU = torch.device("cpu")
CELLS = np.array([(x, y) for y in range(4) for x in range(4) if {x, y} - {0, 3}])


class Pixels:
    """An encoder whose vector is the tile itself, or every `step`-th pixel of it."""

    def __init__(self, step=1):
        self.step, self.batches = step, []

    def load(self, device):
        return self

    def __call__(self, tiles):
        assert tiles.dtype == torch.uint8
        self.batches.append(len(tiles))
        return tiles[:, :: self.step, :: self.step].flatten(1).float()


def extract(path, encoder=None, **tiling):
    ((_, result),) = SlideExtractor(encoder or Pixels(), Tiling(**tiling)).extract(
        [Path(path)], CPU
    )
    return result


def tiles_of(pixels):
    return np.stack([pixels[y : y + 224, x : x + 224].ravel() for x, y in CELLS * 224])


def enlarged(pixels, factor):
    side = round(len(pixels) * factor)
    return np.asarray(Image.fromarray(pixels).resize((side, side), Image.Resampling.NEAREST))


@pytest.mark.parametrize(
    ("factor", "pyramid", "level"),
    [(1, True, 0), (2, True, 0), (2, False, 0), (4, True, 1), (4, False, 0)],
)
def test_any_magnification_and_pyramid_gives_the_same_tiles(tissue, factor, pyramid, level):
    result = extract(write_slide(Path("a.svs"), enlarged(tissue, factor), 1 / factor, pyramid))
    np.testing.assert_array_equal(result.coords, CELLS * 224 * factor)
    error = difference(result.features, tiles_of(tissue)).mean()
    assert error < min(4, difference(result.features, tiles_of(np.roll(tissue, 1, 0))).mean() / 1.3)
    assert (
        result.attributes.items()
        >= {
            "patch_size": 224,
            "patch_size_level0": 224 * factor,
            "patch_level": level,
            "level0_width": 896 * factor,
            "level0_magnification": 10 * factor,
        }.items()
    )


@pytest.mark.parametrize("microns", [0.2527, 0.345, 0.467, 1.9])
def test_an_odd_resolution_gives_the_physical_size_and_the_plain_pixels(tissue, microns):
    path = write_slide(Path("a.svs"), enlarged(tissue[200:680, 200:680], 1 / microns), microns)
    result = extract(path)
    side = result.attributes["patch_size_level0"]
    assert side * microns == pytest.approx(224, abs=1) and len(result.coords) == 4
    for corner, tile in zip(result.coords, result.features, strict=True):
        plain = Image.fromarray(read_region(path, corner, 0, (side, side))).resize((224, 224))
        assert difference(tile, np.ravel(plain)).mean() < 4.5


def test_a_scan_whose_origin_is_not_zero_has_true_coordinates(tissue):
    result = extract(write_leica(Path("a.scn"), tissue, (1000, 500)))
    np.testing.assert_array_equal(result.coords, CELLS * 224 + (1000, 500))
    np.testing.assert_array_equal(result.features, tiles_of(tissue))


def test_dicom_and_png_give_the_tiles_exactly(tissue):
    write_dicom(Path("dicom"), tissue)
    Image.fromarray(tissue).save("a.png", compress_level=0)
    for name in ("dicom", "a.png"):
        np.testing.assert_array_equal(extract(name, resolution=1.0).features, tiles_of(tissue))


@pytest.mark.parametrize(("stated", "cause"), [(None, "no resolution"), (352.8, "352.8 microns")])
def test_a_resolution_is_never_guessed_and_never_overridden(tissue, stated, cause):
    path = write_slide(Path("a[1].tiff"), tissue, stated)
    with pytest.raises(InputError, match=rf"tiff states .*{cause}.*`tiling\.resolution`"):
        SlideExtractor(Pixels()).inspect(path)
    assert isinstance(extract(path, resolution={"b.tiff": 0.5}), InputError)
    for given in (0.5, {"*.tiff": 0.5}, {"*": 1.0, "a[1].tiff": 0.5}):
        assert extract(path, resolution=given).attributes["patch_size_level0"] == 448
    sound = write_slide(Path("b.tiff"), tissue, 1.0)
    assert extract(sound, resolution=0.5).attributes["patch_size_level0"] == 224


def test_tiles_that_cannot_be_cut_are_refused(tissue):
    assert "too coarse" in str(extract(write_slide(Path("a.svs"), tissue, 4.0)))
    assert "smaller than one tile" in str(extract(write_slide(Path("a.svs"), tissue, 0.2)))
    for setting in (
        {"resolution": 20},
        {"microns_per_pixel": 0},
        {"min_tissue": 25},
        {"pixels": 0},
        {"stain": "ihc"},
    ):
        with pytest.raises(InputError, match=f"tiling.{next(iter(setting))} is"):
            Tiling(**setting)


@pytest.mark.parametrize(
    "glass", [GLASS, (0, 0, 0), (215, 215, 220), (244, 230, 238), (240, 235, 215)]
)
def test_a_slide_with_no_tissue_gives_no_rows_and_a_thumbnail(glass):
    pixels = np.clip(np.random.default_rng(0).normal(glass, 3, (448, 448, 3)), 0, 255)
    path = write_slide(Path("a.svs"), pixels.astype(np.uint8), 1.0)
    result = extract(path, Pixels(56))
    assert (result.features.shape, result.coords.shape) == ((0, 48), (0, 2))
    assert result.thumbnail.size == (112, 112)
    assert len(extract(path, min_tissue=0).coords) == 4


@pytest.mark.parametrize("blur", [0, 6])
@pytest.mark.parametrize(
    "ink",
    [
        (40, 140, 90),
        (60, 170, 150),
        (30, 50, 170),
        (120, 160, 215),
        (25, 25, 30),
        (90, 90, 95),
        (200, 20, 30),
        (130, 70, 170),
        (185, 140, 215),
    ],
)
def test_pen_marks_are_not_tissue(tissue, ink, blur):
    margin = Image.new("RGB", (672, 896), GLASS)
    ImageDraw.Draw(margin).line([(150, 0), (500, 450), (200, 896)], ink, 260)
    pixels = np.hstack([tissue, margin.filter(ImageFilter.BoxBlur(blur))])
    result = extract(write_slide(Path("a.svs"), pixels, 1.0), Pixels(56))
    np.testing.assert_array_equal(result.coords, CELLS * 224)


def stained(tissue, absorbance, blur=0):
    """The same section in one dye, which absorbs red, green and blue in these proportions."""
    dye = np.log(GLASS[1] / tissue[..., 1:2].clip(1))
    image = Image.fromarray((GLASS * np.exp(-dye * absorbance)).round().astype(np.uint8))
    return np.asarray(image.filter(ImageFilter.GaussianBlur(blur)))


@pytest.mark.parametrize("pyramid", [True, False])
@pytest.mark.parametrize(
    ("absorbance", "blur"),
    [((1.8, 0.6, 1.0), 0), ((2.4, 1.2, 0.2), 0), ((0.2, 0.18, 0.12), 0), ((0.3, 0.5, 0.7), 4)],
    ids=["green", "blue", "pale", "blurred"],
)
def test_another_stain_is_refused_or_kept_and_never_lost(tissue, absorbance, blur, pyramid):
    pixels = np.hstack([tissue, stained(tissue, absorbance, blur)])
    path = write_slide(Path("a.svs"), pixels, 1.0, pyramid)
    refusal = extract(path, Pixels(56))
    assert isinstance(refusal, InputError)
    assert "a.svs would lose 50%" in str(refusal) and "`tiling.stain`" in str(refusal)
    both = sorted(np.vstack([CELLS, CELLS + np.array([4, 0])]).tolist())
    assert sorted((extract(path, Pixels(56), stain="any").coords // 224).tolist()) == both
    np.testing.assert_array_equal(extract(path, Pixels(56), stain="he").coords, CELLS * 224)
    assert len(extract(path, Pixels(56), min_tissue=0).coords) == 32


@pytest.mark.parametrize("repeats", [1, 12])
def test_much_pink_ink_is_refused_or_left_out(tissue, repeats):
    margin = Image.new("RGB", (672, 896), GLASS)
    ImageDraw.Draw(margin).line([(150, 0), (500, 450), (200, 896)], (235, 120, 180), 260)
    pixels = np.hstack([tissue, margin.filter(ImageFilter.BoxBlur(6))])
    path = write_slide(Path("a.svs"), np.vstack([pixels] * repeats), 1.0, pyramid=False)
    assert "a.svs has no structure in" in str(extract(path, Pixels(56)))
    coords = extract(path, Pixels(56), stain="any").coords
    assert len(coords) == repeats * len(CELLS) and coords[:, 0].max() < 896


@pytest.mark.parametrize(
    "tiling",
    [
        {"min_tissue": 0.05},
        {"min_tissue": 1},
        {"pixels": 16},
        {"pixels": 64},
        {"microns_per_pixel": 0.5},
        {"microns_per_pixel": 4, "pixels": 32},
    ],
)
def test_plain_tissue_raises_no_doubt_at_any_setting(tissue, tiling):
    path = write_slide(Path("a.svs"), tissue, 1.0)
    found, expected = (extract(path, Pixels(56), **tiling, stain=stain) for stain in ("auto", "he"))
    np.testing.assert_array_equal(found.coords, expected.coords)


def test_the_key_of_the_rule_for_he_is_that_of_earlier_releases():
    encoder = SimpleNamespace(key=lambda: "weights")
    keys = [SlideExtractor(encoder, Tiling(stain=stain)).key() for stain in ("auto", "he", "any")]
    assert keys[0] == keys[1] == "de9657d0d98bf2a05aee6433705714f3" != keys[2]


def test_purple_tissue_out_of_focus_is_not_taken_for_ink(tissue):
    shade = tissue[300:524, 300:524, 1:2] / 200
    purple = Image.fromarray((shade * (60, 55, 60) + (120, 65, 150)).astype(np.uint8))
    assert tissue_share(np.array([purple.filter(ImageFilter.GaussianBlur(3))]), 1.0)[0] > 0.5


def test_pale_and_brown_stains_are_tissue_and_ink_over_tissue_is_not(tissue):
    tile = tissue[300:524, 300:524].astype(float)
    shade = tile[..., 1:2] / 200
    pale, brown, inked = 243 - 0.3 * (243 - tile), shade * (215, 170, 130), tile * (0.2, 0.8, 0.6)
    shares = tissue_share(np.stack([pale, brown, inked]).clip(0, 255).astype(np.uint8), 1.0)
    assert shares[0] > 0.5 and shares[1] > 0.5 and shares[2] < 0.1


@pytest.mark.parametrize("pyramid", [True, False])
def test_the_thumbnail_shows_the_slide_and_what_was_kept(tissue, pyramid):
    picture = np.asarray(extract(write_slide(Path("a.svs"), tissue, 1.0, pyramid)).thumbnail)
    expected = np.asarray(Image.fromarray(tissue).reduce(4))
    kept, left_out = np.s_[57:112, 57:112], np.s_[:20, :20]
    assert difference(picture[kept], expected[kept]).mean() < 8
    assert picture[left_out].mean() == pytest.approx(0.75 * GLASS[0], abs=2)
    assert picture[0, 60, 1] > picture[0, 60, 0] + 50


@pytest.mark.parametrize("pyramid", [True, False])
def test_each_stored_tile_is_decoded_once(tissue, pyramid, monkeypatch):
    path = write_large_slide(
        Path("a.svs"), 8960, tissue[200:712, 200:712], 0.5, [(0, 0, 8960, 1792)], pyramid
    )
    sizes, decode = [], simplejpeg.decode_jpeg

    def counted(*arguments, **options):
        pixels = decode(*arguments, **options)
        sizes.append(len(pixels))
        return pixels

    monkeypatch.setattr(simplejpeg, "decode_jpeg", counted)
    assert len(extract(path, Pixels(56)).coords) == 20 * 4
    # With a pyramid, its second level is surveyed, and then only the tissue is read.
    assert len(sizes) == (9 * 9 + 35 * 7 if pyramid else 35 * 35)


def test_a_slide_with_one_level_is_never_held_whole(tissue, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    side = 16_128
    path = write_large_slide(
        Path("a.svs"), side, tissue[200:456, 200:456], 1.0, [(0, 0, side, 1792)], False
    )
    tracemalloc.start()
    result = extract(path, Pixels(56))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(result.coords) == 72 * 8
    assert peak < 3 * side**2 / 6


def test_many_slides_share_batches_and_leave_nothing_behind(tissue):
    write_slide(Path("a.svs"), tissue[200:648, 200:648], 1.0)
    drawn, encoder, memory = [], Pixels(56), []
    threads, handles = threading.active_count(), len(list(Path("/dev/fd").iterdir()))

    def paths():
        for index in range(90):
            drawn.append(shutil.copy("a.svs", Path(f"{index}.svs")))
            yield drawn[-1]

    for done, (path, result) in enumerate(SlideExtractor(encoder).extract(paths(), CPU)):
        assert path == drawn[done] and len(result.features) == 4
        assert len(drawn) - done <= 6
        assert len(list(Path("/dev/fd").iterdir())) <= handles + 12
        if done in (20, 80):
            memory.append(Counter(type(item).__name__ for item in gc.get_objects()))
    assert memory[1]["Sweep"] <= 6 and memory[1]["Reading"] <= 8
    assert set(encoder.batches) == {12}
    assert threading.active_count() == threads


def test_bad_files_are_reported_and_change_nothing_for_the_rest(tissue, tiny_timm):
    encoder = TimmTiles(str(tiny_timm), precision="float32")
    good = write_slide(Path("good.svs"), tissue, 1.0)
    other = write_slide(Path("other.svs"), tissue[::-1], 1.0)
    data = good.read_bytes()
    with tifffile.TiffFile(good) as file:
        middle = file.pages[0].dataoffsets[9]
    Path("cut.svs").write_bytes(data[: len(data) // 2])
    Path("zeroed.svs").write_bytes(data[: middle + 900] + bytes(50_000) + data[middle + 50_900 :])
    Image.fromarray(tissue).save("cut.png", dpi=(25_400, 25_400), compress_level=0)
    os.truncate("cut.png", 1_000_000)
    paths = [Path("cut.svs"), other, Path("zeroed.svs"), good, Path("cut.png")]
    results = dict(SlideExtractor(encoder).extract(paths, CPU))
    assert list(results) == paths
    assert "truncated" in str(results[paths[0]]) and "Truncated" in str(results[paths[4]])
    assert "zeroed.svs is damaged" in str(results[paths[2]])
    np.testing.assert_allclose(results[good].features, extract(good, encoder).features, atol=1e-5)


def test_any_error_of_a_decoder_is_the_files_alone(tissue, monkeypatch):
    path = write_slide(Path("a.svs"), tissue, 1.0, pyramid=False)
    monkeypatch.setattr(simplejpeg, "decode_jpeg", lambda *_, **__: [][0])
    assert "a.svs is damaged" in str(extract(path))


def test_stopping_early_ends_every_thread(tissue):
    threads = threading.active_count()
    stream = SlideExtractor(Pixels()).extract([write_slide(Path("a.svs"), tissue, 1.0)] * 9, CPU)
    next(stream)
    stream.close()
    assert threading.active_count() == threads


def test_the_key_follows_every_setting(tiny_timm):
    encoder = TimmTiles(str(tiny_timm))
    settings = [{}, {"pixels": 256}, {"microns_per_pixel": 0.5}, {"min_tissue": 0.5}]
    keys = {SlideExtractor(encoder, Tiling(**setting)).key() for setting in settings}
    keys.add(SlideExtractor(TimmTiles(str(tiny_timm), precision="float32")).key())
    assert len(keys) == 5 and SlideExtractor(encoder).key() in keys


def test_a_simulated_slide_darkens_with_its_level():
    random = np.random.default_rng(0)
    greens = [draw_slide(random, level, 448)[150:300, 150:300, 1].mean() for level in (-2, 0, 2)]
    assert greens[0] > greens[1] + 10 > greens[2] + 20


def plain_tile(path, corner):
    """From a 20x slide's best level. OpenSlide would blur a level of 2.0005 by interpolating."""
    with tifffile.TiffFile(path) as file:
        if len(levels := file.series[0].levels) > 1:
            return levels[1].asarray()[corner[1] // 2 :, corner[0] // 2 :][:224, :224]
    return Image.fromarray(read_region(path, corner, 0, (448, 448))).reduce(2)


def test_real_slides_give_the_plain_float32_features_or_the_cause(real_slides):
    fast, plain = TimmTiles(), TimmTiles(precision="float32").load(CPU)
    for name, count in [("CMU-1-Small-Region.svs", 13), ("tcga-cr-7395-01a-01-ts1.svs", 48)]:
        result = extract(real_slides / name, fast, resolution=0.5)
        assert len(result.coords) == pytest.approx(count, abs=2)
        tiles = np.stack([plain_tile(real_slides / name, xy) for xy in result.coords[::3]])
        expected = plain(torch.from_numpy(tiles))
        assert (
            torch.cosine_similarity(torch.from_numpy(result.features[::3]), expected).min() > 0.99
        )
    for name in ("tcga-cr-7395-01a-01-ts1.svs", "boxes.tiff"):
        assert "`tiling.resolution`" in str(extract(real_slides / name))
    assert "smaller than one tile" in str(extract(real_slides / "dicom_sm_image"))
    small = extract(real_slides / "dicom_sm_image", pixels=25, microns_per_pixel=0.5, min_tissue=0)
    assert len(small.coords) == 4
