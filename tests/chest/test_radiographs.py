import os
import re
from pathlib import Path

import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from survbind import InputError
from survbind.data.chest.columns import checked_images
from survbind.io.chest_pose import wrong_pose
from survbind.io.radiographs import pose_fault, radiograph_shape, read_radiograph
from survbind.io.tables import read_table
from survbind.synthetic.chest_drawing import Findings, draw_boxes, draw_chest

# 60 wide and 40 high: black at the top left, white at the bottom right, and a ramp between.
GREY = np.clip(np.add.outer(2 * np.arange(40), 4 * np.arange(60)) - 30, 0, 255).astype(np.uint8)
DEEP = GREY.astype(np.uint16) * 16


def dicom(pixels=DEEP, photometric="MONOCHROME2", name="image.dcm", compress=None, **tags):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = uid.ComputedRadiographyImageStorage
    dataset.set_pixel_data(pixels, photometric, 8 * pixels.itemsize)
    dataset.update(tags)
    if compress:
        dataset.compress(compress)
    dataset.save_as(name, enforce_file_format=True)
    return Path(name)


def bare_dicom():
    dataset = pydicom.dcmread(dicom())
    dataset.preamble = None
    del dataset.file_meta
    dataset.save_as("bare", implicit_vr=True)
    return Path("bare")


def picture(pixels=GREY, mode=None, name="image.png", **options):
    Image.fromarray(pixels).convert(mode).save(name, **options)
    return Path(name)


def tiff(pixels, photometric):
    tifffile.imwrite("image.tif", pixels, photometric=photometric)
    return Path("image.tif")


def encapsulated(frame, syntax):
    dataset = pydicom.dcmread(dicom())
    dataset.PixelData = encapsulate([frame])
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as("compressed.dcm")
    return Path("compressed.dcm")


@pytest.mark.parametrize(
    "write",
    [
        dicom,
        bare_dicom,
        lambda: tiff(DEEP, "minisblack"),
        lambda: tiff(4095 - DEEP, "miniswhite"),
        lambda: tiff(255 - GREY, "miniswhite"),
        lambda: dicom(4095 - DEEP, "MONOCHROME1"),
        lambda: dicom(GREY, name="1.2.840.7"),
        lambda: dicom(DEEP.astype(np.int16) - 2000),
        lambda: dicom(4095 - DEEP, RescaleSlope=-1, RescaleIntercept=0),
        lambda: dicom(compress=uid.RLELossless),
        lambda: encapsulated(picture(DEEP, name="a.j2k").read_bytes(), uid.JPEG2000Lossless),
        lambda: dicom(np.dstack([GREY] * 3), "RGB"),
        lambda: dicom(Modality="DX", BodyPartExamined="THORAX", ViewPosition="AP"),
        lambda: dicom(Modality="", BodyPartExamined="", PatientOrientation=["L", "F"]),
        lambda: picture(DEEP),
        lambda: picture(GREY.astype(np.uint16) * 257),
        lambda: picture(mode="RGB"),
        lambda: picture(mode="RGBA"),
        lambda: picture(mode="P"),
    ],
)
def test_every_format_gives_the_same_pixels(write):
    expected = read_radiograph(picture(name="plain.png"), 32)
    path = write()
    np.testing.assert_array_equal(read_radiograph(path, 32), expected)
    assert radiograph_shape(path) == (60, 40)


def test_the_image_is_stretched_and_neither_flipped_nor_inverted():
    pixels = np.full((40, 80), 100, dtype=np.uint8)
    pixels[:20, :20] = 140
    image = read_radiograph(picture(pixels), 16)
    assert (image.dtype, image.shape) == (np.uint8, (16, 16))
    assert (image[:7, :3] == 255).all()
    assert image[9:].max() == image[:, 5:].max() == 0


def test_a_fine_grid_does_not_alias():
    ramp = np.tile(np.linspace(0, 100, 600), (600, 1))
    lined = ramp + 100 * (np.arange(600) % 2)[:, None]
    assert np.ptp(read_radiograph(picture(lined.astype(np.uint8)), 23), axis=0).max() <= 6


def test_a_large_jpeg_agrees_with_its_png():
    large = np.kron(GREY, np.ones((20, 20), dtype=np.uint8))
    jpeg = picture(large, "RGB", "image.jpg", quality=95)
    difference = read_radiograph(jpeg, 32).astype(int) - read_radiograph(picture(large), 32)
    assert np.abs(difference).max() <= 2
    assert radiograph_shape(jpeg) == (1200, 800)


@pytest.mark.parametrize("name", ["turned.jpg", "turned.png"])
def test_an_exif_rotation_is_applied(name):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    path = picture(np.rot90(GREY), name=name, exif=exif, quality=100)
    difference = read_radiograph(path, 32).astype(int) - read_radiograph(picture(), 32)
    assert np.abs(difference).max() <= 2
    assert radiograph_shape(path) == (60, 40)


def test_what_is_transparent_is_black():
    pixels = np.dstack([GREY, np.full_like(GREY, 255)])
    pixels[20:, :, 1] = 0
    assert read_radiograph(picture(pixels), 16)[9:].max() == 0


def cut(path, share=0.7):
    content = path.read_bytes()
    path.write_bytes(content[: int(share * len(content))])
    return path


def lateral_code():
    code = pydicom.Dataset()
    code.CodeMeaning = "left lateral"
    return dicom(ViewCodeSequence=[code])


@pytest.mark.filterwarnings("ignore:End of file reached")
@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda: Path("absent.png"), "does not exist"),
        (Path.cwd, "is a folder"),
        (lambda: cut(picture(), 0), "empty file"),
        (lambda: Path(__file__), "not a DICOM, PNG, JPEG or TIFF"),
        (lambda: cut(picture()), "truncated"),
        (lambda: cut(picture(name="image.jpg"), 0.9), "truncated"),
        (lambda: cut(dicom()), "truncated"),
        (lambda: cut(dicom(compress=uid.RLELossless)), "truncated"),
        (lambda: encapsulated(b"\0\0", uid.JPEG2000MC), "no installed package decodes"),
        (lambda: picture(GREY * 0 + 255), "blank"),
        (lambda: dicom(DEEP * 0), "blank"),
        (lambda: dicom(Modality="CT", BodyPartExamined="CHEST"), "Modality is CT"),
        (lambda: dicom(BodyPartExamined="KNEE"), "BodyPartExamined is KNEE"),
        (lambda: dicom(ViewPosition="LL"), "ViewPosition is LL"),
        (lambda: dicom(ViewPosition="LATERAL"), "ViewPosition is LATERAL"),
        (lambda: dicom(PatientOrientation=["A", "F"]), "lateral view"),
        (lateral_code, "LEFT LATERAL"),
        (lambda: dicom(np.stack([DEEP] * 3)), "3 frames"),
    ],
)
def test_a_refusal_names_the_file_and_the_cause(write, cause):
    path = write()
    with pytest.raises(InputError, match=cause) as refusal:
        read_radiograph(path, 32)
    assert str(path) in str(refusal.value)


def chest(seed=0, lesion_side="", size=96):
    random = np.random.default_rng(seed)
    zone = ("upper", "mid", "lower")[seed % 3]
    findings = Findings(lesion_side, zone, 1.0, bool(seed % 2), lesion_side)
    return draw_chest(random, draw_boxes(random, findings), findings, size)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda: picture(255 - chest()), "inverted, with bone black. Look at it, and invert it:"),
        (lambda: picture(255 - chest(size=300), name="image.jpg"), "inverted"),
        (lambda: tiff(chest().astype(np.uint16), "miniswhite"), "inverted"),
        (lambda: dicom(chest(), "MONOCHROME1"), "inverted"),
        (lambda: picture(np.rot90(chest())), "on its side.*90 degrees clockwise"),
        (lambda: dicom(np.rot90(chest(), -1).copy()), "on its side.*90 degrees anticlockwise"),
        (lambda: picture(np.rot90(chest(), 2)), "upside down.*180 degrees"),
        (lambda: picture(np.rot90(255 - chest())), "invert it and turn it 90 degrees clockwise"),
    ],
)
def test_an_inverted_or_turned_chest_is_named_with_its_remedy(write, cause):
    assert re.search(rf"image\.\w+ appears .*{cause}", pose_fault(write()))


@pytest.mark.parametrize("lesion_side", ["", "left", "right"])
def test_an_upright_chest_is_not_refused_for_disease_or_margins(lesion_side):
    for seed in range(12):
        pixels = chest(seed, lesion_side)
        for framed in (pixels, np.pad(pixels, 16), np.pad(pixels, 8, constant_values=255)):
            assert not pose_fault(picture(framed))
        assert not pose_fault(dicom(255 - pixels, "MONOCHROME1"))


def test_the_check_before_a_run_is_what_refuses_an_inverted_chest():
    picture(255 - chest())
    Path("studies.csv").write_text("image\nimage.png\n")
    with pytest.raises(InputError, match=r"image\.png appears inverted"):
        checked_images(read_table(Path("studies.csv"), "image"), "image")


def test_one_turned_chest_in_an_archive_counts_as_missing(caplog):
    picture(np.rot90(chest()))
    picture(chest(), name="upright.png")
    Path("studies.csv").write_text("image\nimage.png\n" + "upright.png\n" * 150)
    images = checked_images(read_table(Path("studies.csv"), "image"), "image")
    assert [image is None for image in images] == [True] + [False] * 150
    assert "row 2" in caplog.text and "counts as missing" in caplog.text


@pytest.mark.skipif("SURVBIND_DATA" not in os.environ, reason="needs real files")
def test_real_chests_are_refused_only_if_inverted_or_turned():
    refused, missed = set(), 0
    for name in ("indiana", "lung-boxes", "stony-brook"):
        for path in Path(os.environ["SURVBIND_DATA"], name, "images").iterdir():
            if pose_fault(path):
                refused.add(path.name)
            else:
                missed += wrong_pose(1 - read_radiograph(path, 32) / np.float32(255)) == (False, 0)
    assert refused == {"1285_IM-0188-0001.jpg", "2146_IM-0766-13013.jpg"}  # both are turned
    assert missed <= 10


@pytest.mark.skipif("SURVBIND_DATA" not in os.environ, reason="needs real files")
def test_real_files():
    formats = Path(os.environ["SURVBIND_DATA"]) / "formats"
    inverted = read_radiograph(formats / "RG1_J2KI.dcm", 128).astype(int)
    assert np.abs(inverted - read_radiograph(formats / "RG1_derived_16bit.png", 128)).mean() < 1
    assert radiograph_shape(formats / "RG1_J2KI.dcm") == (1841, 1955)
    for image in (inverted, read_radiograph(formats / "siim_jpeg_baseline.dcm", 128)):
        spine, lung = image[40:90, 58:70], image[30:55, 30:45]
        assert spine.mean() > lung.mean() + 40
    with pytest.raises(InputError, match="Modality is CT"):
        read_radiograph(next((formats / "ct_dicom_series").iterdir()), 128)
