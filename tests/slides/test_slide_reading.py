import struct
from pathlib import Path

import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image
from slide_formats import difference, read_region, write_dicom, write_leica

from survbind.errors import InputError
from survbind.io.slide_files import slide_files
from survbind.io.slide_levels import Cutter
from survbind.io.slides import open_slide
from survbind.synthetic.slides import write_large_slide, write_slide

HALF_A_MICRON = {"resolution": (2e4, 2e4), "resolutionunit": "centimeter"}
TILED = {"tile": (240, 240), "metadata": None, **HALF_A_MICRON}
APERIO = {"description": "Aperio Image Library\n|MPP = 0.5", **TILED}


def whole(level):
    return Cutter(level).plan([[0, 0]], level.size)()[0]


def forbid_openslide(monkeypatch):
    monkeypatch.delattr(openslide.OpenSlide, "read_region")


def assert_direct_equals_openslide(path, monkeypatch, tolerance=0):
    with open_slide(path) as slide:
        size = min(slide.size[0], 1200), min(slide.size[1], 1200)
        expected = read_region(path, (0, 0), 0, size)
        forbid_openslide(monkeypatch)
        ours = Cutter(slide.levels[0]).plan([[0, 0]], size)()[0]
        assert difference(ours, expected).max() <= tolerance
        for shrink in (2, 4, 8, 16):
            level = slide.levels[0].shrunk_towards(shrink)
            small = Cutter(level).plan([[0, 0]], (size[0] // shrink, size[1] // shrink))()[0]
            averaged = np.asarray(Image.fromarray(expected).reduce(shrink))
            averaged = averaged[: len(small), : small.shape[1]]
            assert difference(small, averaged).mean() < (0.6 if shrink <= 4 else 1.5)
            np.testing.assert_allclose(small.mean((0, 1)), averaged.mean((0, 1)), atol=0.8)


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "jpeg", **TILED},
        {"compression": "jpeg", "subsampling": (2, 1), **APERIO},
        {"compression": "jpeg", "subsampling": (1, 1), **APERIO},
        {"compression": "jpeg", "compressionargs": {"outcolorspace": "rgb"}, **APERIO},
        {"compression": 33005, "compressionargs": {"codecformat": "j2k"}, **APERIO},
        {"compression": "zlib", "predictor": True, **TILED},
        {"compression": "lzw", "bigtiff": True, "byteorder": ">", **TILED},
    ],
    ids=["ycbcr-420", "ycbcr-422", "ycbcr-444", "rgb", "jpeg-2000", "zlib", "lzw-big"],
)
def test_stored_tiles_equal_openslides_at_every_size(tissue, options, monkeypatch):
    tifffile.imwrite("slide.tiff", tissue[200:700, 100:650], **options)
    assert_direct_equals_openslide("slide.tiff", monkeypatch)


@pytest.mark.parametrize("marker", [b"", b"\xff\xe0\x00\x10JFIF\0\1\1\0\0\1\0\1\0\0"])
def test_aperios_rgb_tiles_with_shared_tables_keep_their_colour(tissue, marker, monkeypatch):
    """The tile does not say that it is RGB, or says the opposite: only the TIFF's tag knows."""
    pixels = np.ascontiguousarray(tissue[300:540, 300:540])
    # Passed off as YCbCr, the samples are stored as they are.
    jpeg = imagecodecs.jpeg8_encode(pixels, 95, colorspace="ycbcr", subsampling="444")
    tables, frame = jpeg.index(b"\xff\xdb"), jpeg.index(b"\xff\xc0")
    tifffile.imwrite(
        "slide.svs",
        iter([b"\xff\xd8" + marker + jpeg[frame:]]),
        shape=pixels.shape,
        dtype=np.uint8,
        compression="jpeg",
        compressionargs={"outcolorspace": "rgb"},
        jpegtables=b"\xff\xd8" + jpeg[tables:frame] + b"\xff\xd9",
        **APERIO,
    )
    assert difference(read_region("slide.svs", (0, 0), 0, (240, 240)), pixels).mean() < 2
    assert_direct_equals_openslide("slide.svs", monkeypatch)


@pytest.mark.parametrize("name", ["CMU-1-Small-Region.svs", "tcga-cr-7395-01a-01-ts1.svs"])
def test_real_stored_tiles_equal_openslides(real_slides, name, monkeypatch):
    assert_direct_equals_openslide(real_slides / name, monkeypatch, tolerance=1)


def test_a_tile_that_was_never_scanned_is_white(tissue):
    tile = imagecodecs.jpeg8_encode(np.ascontiguousarray(tissue[300:540, 300:540]))
    options = {"shape": (240, 480, 3), "dtype": np.uint8, "compression": "jpeg", **APERIO}
    tifffile.imwrite("sparse.svs", iter([tile, b""]), **options)
    with open_slide("sparse.svs") as slide:
        ours = whole(slide.levels[0])
    assert (ours[:, 240:] == 255).all()
    np.testing.assert_array_equal(ours, read_region("sparse.svs", (0, 0), 0, (480, 240)))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rowsperstrip": 7, "compression": "lzw"},
        {"rowsperstrip": 1000, "compression": "zlib"},
        {"planarconfig": "separate"},
        {"planarconfig": "separate", "rowsperstrip": 24, "compression": "zlib"},
        {"sixteen": True, "byteorder": ">"},
        {"tile": (64, 64), "compression": "png"},
    ],
    ids=str,
)
def test_a_plain_tiff_gives_its_pixels_and_resolution(tissue, options):
    pixels = stored = tissue[200:501, 100:433]
    options = dict(options)
    if options.pop("sixteen", False):
        stored = pixels.astype(np.uint16) * 257
    if "planarconfig" in options:
        stored = np.moveaxis(pixels, -1, 0)
    tifffile.imwrite("plain.tif", stored, photometric="rgb", **HALF_A_MICRON, **options)
    with open_slide("plain.tif") as slide:
        assert slide.microns_per_pixel == 0.5
        np.testing.assert_array_equal(whole(slide.levels[0]), pixels)
        averaged = np.asarray(Image.fromarray(pixels).reduce(4))
        np.testing.assert_array_equal(whole(slide.level_for(4))[:-1, :-1], averaged[:-1, :-1])


@pytest.mark.parametrize("name", ["slide.png", "strips.tif", "tiles.tif"])
def test_transparent_margins_are_white(tissue, name):
    pixels = np.zeros((300, 600, 4), np.uint8)
    pixels[:, 100:] = np.dstack([tissue[300:600, 200:700], np.full((300, 500), 255)])
    if name == "tiles.tif":
        tifffile.imwrite(name, pixels, **TILED)
    else:
        Image.fromarray(pixels).save(name, dpi=(50_800, 50_800))
    with open_slide(name) as slide:
        assert slide.microns_per_pixel == pytest.approx(0.5)
        ours = whole(slide.levels[0])
    assert (ours[:, :100] == 255).all()
    np.testing.assert_array_equal(ours[:, 100:], pixels[:, 100:, :3])


def test_ome_and_imagej_state_their_resolution_in_their_own_way(tissue):
    with tifffile.TiffWriter("slide.ome.tif") as file:
        sizes = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25}
        file.write(tissue, tile=(128, 128), subifds=1, metadata=sizes)
        file.write(tissue[::4, ::4], tile=(128, 128), subfiletype=1)
    with open_slide("slide.ome.tif") as slide:
        assert slide.microns_per_pixel == 0.25
        np.testing.assert_array_equal(whole(slide.level_for(4)), tissue[::4, ::4])
    tifffile.imwrite("fiji.tif", tissue, imagej=True, resolution=(2, 2), metadata={"unit": "um"})
    with open_slide("fiji.tif") as slide:
        assert slide.microns_per_pixel == 0.5


def test_a_level_whose_size_was_rounded_stays_aligned_with_level_0(tissue):
    pixels = tissue[:607, :607]
    with open_slide(write_slide(Path("slide.svs"), pixels, 1.0)) as slide:
        corner = slide.read((400, 400, 200, 200), (50, 50))
        assert slide.level_for(4).index == 1 and slide.level_for(4).downsample == 4
    assert difference(corner, Image.fromarray(pixels[400:600, 400:600]).reduce(4)).mean() < 9


def test_a_region_equals_a_plain_resize(tissue):
    Image.fromarray(tissue).save("slide.png", compress_level=0)
    with open_slide("slide.png") as slide:
        ours = slide.read((101, 57, 600, 450), (400, 300))
    expected = Image.fromarray(tissue).resize((400, 300), box=(101, 57, 701, 507))
    assert difference(ours, expected).max() <= 1


def test_the_thumbnail_covers_the_scan_and_says_where_that_is(tissue):
    with open_slide(write_leica("slide.scn", tissue, (1000, 500))) as slide:
        thumbnail = slide.thumbnail(224)
        assert (np.asarray(slide.read((0, 0, 400, 400), (50, 50))) == 255).all()
    assert (thumbnail.origin, thumbnail.scale) == ((1000, 500), 4)
    assert difference(thumbnail.image, Image.fromarray(tissue).reduce(4)).mean() < 1


def test_the_thumbnail_never_shows_the_label(tissue):
    with tifffile.TiffWriter("slide.svs") as file:
        file.write(tissue, **APERIO)
        for name in ("thumbnail", "label", "macro"):
            black = np.zeros((224, 224, 3), np.uint8)
            file.write(black, description=f"Aperio\n{name}", subfiletype=1, metadata=None)
    with open_slide("slide.svs") as slide:
        image = slide.thumbnail(224).image
    assert difference(image, Image.fromarray(tissue).reduce(4)).mean() < 1


@pytest.mark.parametrize("jpeg", [False, True])
def test_a_dicom_slide_is_named_by_any_file_or_its_folder(tissue, jpeg):
    files = write_dicom(Path("study"), tissue, jpeg=jpeg)
    Path("study/notes.txt").write_text("not DICOM")
    for name in [*files, Path("study")]:
        assert slide_files(name) == files
        with open_slide(name) as slide:
            assert (slide.size, slide.microns_per_pixel, len(slide.levels)) == ((896, 896), 1, 2)
            assert difference(whole(slide.levels[0]), tissue).mean() <= 3 * jpeg
    other = write_dicom(Path("study"), tissue[:128, :128], "other")
    assert slide_files(other[1]) == other
    with pytest.raises(InputError, match="holds 2 DICOM slides"):
        open_slide("study")
    files[0].write_bytes(files[0].read_bytes()[:-100])
    with pytest.raises(InputError, match=r"slide-1\.dcm is truncated"):
        open_slide(files[1])


def test_mirax_and_hamamatsu_list_their_companions():
    names = ["a.mrxs", "a/Data0000.dat", "a/Slidedat.ini", "b.vms", "b.jpg", "b_map.jpg", "c.jpg"]
    Path("a").mkdir()
    for name in [*names, "alone.mrxs"]:
        Path(name).write_text("[Virtual Microscope Specimen]\nImageFile=b.jpg\nMapFile=b_map.jpg")
    assert slide_files(Path("a.mrxs")) == list(map(Path, names[:3]))
    assert slide_files(Path("b.vms")) == list(map(Path, names[3:6]))
    with pytest.raises(InputError, match="Copy that folder too"):
        open_slide("alone.mrxs")


def test_a_slide_cut_anywhere_is_called_truncated(tissue):
    data = write_slide(Path("whole.svs"), tissue, 1.0).read_bytes()
    with tifffile.TiffFile("whole.svs") as file:
        second = file.pages[1].offset
    for length in [0, 6, 8, 40, 300, len(data) // 2, second, second + 20, len(data) - 1]:
        Path("cut.svs").write_bytes(data[:length])
        with pytest.raises(InputError, match=rf"cut.svs is truncated: it has {length:,} bytes"):
            open_slide("cut.svs")


def test_subsampled_tiles_are_averaged_exactly_as_pillow_does(tissue):
    with open_slide(write_slide(Path("a.tiff"), tissue[300:556, 300:556], 1.0, False)) as slide:
        full = Image.fromarray(read_region("a.tiff", (0, 0), 0, (256, 256)))
        for shrink in (2, 4):
            np.testing.assert_array_equal(whole(slide.level_for(shrink)), full.reduce(shrink))
        assert difference(whole(slide.level_for(256)), full.reduce(256)).max() <= 2


@pytest.mark.parametrize("name", ["slide.jpg", "strips.tif"])
def test_a_zeroed_block_in_a_jpeg_is_refused(tissue, name):
    if name == "slide.jpg":
        Image.fromarray(tissue).save(name)
    else:
        tifffile.imwrite(name, tissue, compression="jpeg", rowsperstrip=64)
    with Path(name).open("r+b") as file:
        file.seek(Path(name).stat().st_size // 2)
        file.write(bytes(512))
    with open_slide(name) as slide, pytest.raises(InputError, match=r"damaged \(Corrupt JPEG"):
        slide.thumbnail()


def test_a_jpeg_2000_tile_of_a_damaged_size_is_not_decoded(tissue):
    options = {"compression": 33005, "compressionargs": {"codecformat": "j2k"}, **APERIO}
    tifffile.imwrite(path := Path("slide.svs"), tissue[:240, :240], **options)
    data = bytearray(path.read_bytes())
    data[data.index(b"\xff\x4f\xff\x51") + 9] = 1
    path.write_bytes(data)
    with open_slide(path) as slide, pytest.raises(InputError, match="larger than its file states"):
        slide.thumbnail()


def test_files_that_are_no_slide_say_what_they_are(tissue):
    Path("notes.svs").write_text("<html>Not found</html>")
    Image.fromarray(tissue[..., 0]).save("grey.png", compress_level=0)
    tifffile.imwrite("grey.tif", tissue[..., 0], **TILED)
    causes = {
        "notes.svs": "is not a slide",
        "grey.png": "not an RGB picture",
        "grey.tif": "not an RGB picture",
        "absent.svs": "No such file",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name} .*{cause}"):
            open_slide(name)


def test_sizes_beyond_the_limits_are_refused_from_the_header():
    Image.new("RGB", (8, 8)).save("huge.jpg")
    data = Path("huge.jpg").read_bytes()
    size = data.index(b"\xff\xc0") + 5
    Path("huge.jpg").write_bytes(data[:size] + struct.pack(">HH", 60000, 60000) + data[size + 4 :])
    with pytest.raises(InputError, match=r"huge.jpg stores .* pixels in one piece.*tiled TIFF"):
        open_slide("huge.jpg")
    tifffile.imwrite("long.tif", np.zeros((1, 1_000_001, 3), np.uint8), compression="zlib")
    with pytest.raises(InputError, match="the limit is 1,000,000"):
        open_slide("long.tif")


def test_a_large_generated_slide_shows_the_same_in_each_level(tissue):
    path = write_large_slide(
        Path("l.svs"), 4096, tissue[200:712, 200:712], 0.5, [(768, 512, 2048, 1024)]
    )
    base = Image.fromarray(read_region(path, (0, 0), 0, (3072, 2048)))
    assert difference(base.crop((1024, 512, 1536, 1024)), tissue[200:712, 200:712]).mean() < 5
    for level, step in [(1, 4), (2, 16)]:
        stored = read_region(path, (0, 0), level, (3072 // step, 2048 // step))
        assert difference(stored, base.reduce(step)).mean() < 3
