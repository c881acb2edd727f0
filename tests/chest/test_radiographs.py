import os
from pathlib import Path

import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from survbind import InputError
from survbind.io.radiographs import radiograph_shape, read_radiograph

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
