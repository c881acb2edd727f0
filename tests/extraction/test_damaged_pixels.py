"""Each compression gives its pixels, and damage is refused: no crash, and no wrong picture."""

from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid
from pydicom.data import get_testdata_file
from pydicom.encaps import encapsulate

from survbind.errors import InputError
from survbind.io.dicom import decode_pixels
from survbind.io.radiographs import read_radiograph
from survbind.io.volumes import open_scan
from survbind.synthetic.volumes import write_volume

NOISE = np.random.default_rng(0).integers(0, 200, (96, 128))
DEEP = (NOISE + 30 * np.arange(128)).astype(np.uint16)
GREY = (DEEP >> 4).astype(np.uint8)
JPEG_12 = partial(imagecodecs.jpeg8_encode, bitspersample=12)
FRAMES = {
    uid.JPEGBaseline8Bit: imagecodecs.jpeg8_encode(GREY, 100),
    uid.JPEGExtended12Bit: JPEG_12(DEEP, 100),
    uid.JPEGLosslessSV1: JPEG_12(DEEP, lossless=True, predictor=1),
    uid.JPEGLossless: JPEG_12(DEEP, lossless=True, predictor=6),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode(DEEP),
    uid.JPEG2000Lossless: imagecodecs.jpeg2k_encode(DEEP, codecformat="j2k"),
}


def dicom(syntax, frame):
    pixels = GREY if syntax == uid.JPEGBaseline8Bit else DEEP
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = uid.ComputedRadiographyImageStorage
    dataset.set_pixel_data(pixels, "MONOCHROME2", 8 if pixels is GREY else 12)
    dataset.PixelData = encapsulate([bytes(frame)])
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as("image.dcm", enforce_file_format=True)
    return Path("image.dcm"), pixels


def decoded(path):
    return decode_pixels(Path(path), pydicom.dcmread(path))


def overwritten(data, at, new):
    return bytes(data[:at]) + new + bytes(data[at + len(new) :])


@pytest.mark.parametrize("syntax", FRAMES, ids=lambda syntax: syntax.keyword)
def test_each_compression_gives_its_pixels(syntax):
    path, pixels = dicom(syntax, FRAMES[syntax])
    np.testing.assert_allclose(decoded(path), pixels, atol=0 if "Lossless" in syntax.name else 2)


@pytest.mark.parametrize(
    ("compressed", "plain"),
    [
        ("MR_small_jp2klossless.dcm", "MR_small.dcm"),
        ("MR_small_jpeg_ls_lossless.dcm", "MR_small.dcm"),
        ("SC_rgb_jpeg_gdcm.dcm", "SC_rgb_rle.dcm"),
        ("SC_rgb_dcmtk_+eb+cr.dcm", "SC_rgb_rle.dcm"),
        ("SC_rgb_dcmtk_+eb+cy+s4.dcm", "SC_rgb_rle.dcm"),
    ],
)
def test_files_of_other_encoders_equal_their_originals(compressed, plain):
    found, expected = (get_testdata_file(name, download=False) for name in (compressed, plain))
    error = np.abs(decoded(found).astype(int) - pydicom.dcmread(expected).pixel_array).mean()
    assert error <= (2 if "dcmtk" in compressed else 0)


@pytest.mark.parametrize("syntax", FRAMES, ids=lambda syntax: syntax.keyword)
def test_a_zeroed_block_in_a_frame_is_refused(syntax):
    path, _ = dicom(syntax, overwritten(FRAMES[syntax], 2048, bytes(512)))
    with pytest.raises(InputError, match=r"image\.dcm is truncated or damaged"):
        read_radiograph(path, 32)


@pytest.mark.parametrize(
    ("syntax", "marker", "offset", "new", "cause"),
    [
        (uid.JPEGLosslessSV1, b"\xff\xc4", 5, b"\x09", "Huffman"),
        (uid.JPEGLosslessSV1, b"\xff\xc3", 4, b"\x63", "precision"),
        (uid.JPEG2000Lossless, b"\xff\x51", 7, b"\x70", "larger than its file states"),
        (uid.JPEG2000Lossless, b"\xff\x51", 9, b"\x70", "not of the size"),
    ],
)
def test_a_damaged_frame_header_is_refused(syntax, marker, offset, new, cause):
    frame = bytes(FRAMES[syntax])
    path, _ = dicom(syntax, overwritten(frame, frame.index(marker) + offset, new))
    with pytest.raises(InputError, match=f"damaged.*{cause}"):
        read_radiograph(path, 32)


@pytest.mark.parametrize("pixels", [0 * DEEP, np.where(DEEP > 3900, DEEP, 0)])
def test_the_empty_packets_of_a_blank_jpeg_2000_are_no_damage(pixels):
    layers = [*range(90, 1, -1), 0]
    Image.fromarray(pixels).save("a.j2k", quality_layers=layers, tile_size=(64, 64))
    path, _ = dicom(uid.JPEG2000Lossless, Path("a.j2k").read_bytes() + bytes(1024))
    np.testing.assert_array_equal(decoded(path), pixels)


def test_a_frame_deeper_than_its_header_is_not_cut_to_fit():
    path, _ = dicom(uid.JPEGBaseline8Bit, FRAMES[uid.JPEGExtended12Bit])
    with pytest.raises(InputError, match="size or depth"):
        read_radiograph(path, 32)


@pytest.mark.parametrize(("name", "options"), [("a.jpg", {}), ("a.png", {"compress_level": 0})])
def test_a_zeroed_block_in_a_picture_is_refused(name, options):
    Image.fromarray(GREY).save(path := Path(name), **options)
    path.write_bytes(overwritten(path.read_bytes(), 1024, bytes(512)))
    with pytest.raises(InputError, match=r"damaged.*(JPEG|checksum)"):
        read_radiograph(path, 32)


@pytest.mark.parametrize("marker", [b"\xff\xdb", b"\xff\xd9"])
def test_padding_in_a_jpeg_is_no_damage(marker):
    Image.fromarray(GREY).save(plain := Path("plain.jpg"))
    (padded := Path("a.jpg")).write_bytes(plain.read_bytes().replace(marker, bytes(64) + marker))
    np.testing.assert_array_equal(*(read_radiograph(p, 32) for p in (padded, plain)))


def test_a_compressed_nifti_whose_end_was_never_written_is_refused():
    """Zeros inflate to more than the volume holds, so its reader stops before the checksum."""
    voxels = np.random.default_rng(0).integers(0, 20, (40, 40, 40)).astype(np.int16)
    write_volume(path := Path("scan.nii.gz"), voxels, np.eye(4))
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    with pytest.raises(InputError, match="truncated or damaged"):
        open_scan(path).read()
