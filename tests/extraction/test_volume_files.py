"""Reading, orienting and resampling, against known geometry and other libraries."""

import os
import shutil
from pathlib import Path

import nibabel
import nrrd
import numpy as np
import pydicom
import pytest
from pydicom import Dataset
from pydicom.uid import EnhancedCTImageStorage, RLELossless, generate_uid
from scipy import ndimage
from scipy.spatial.transform import Rotation
from volume_parts import extract_one, save_tiny_timm

from survbind.encoders import SliceWise, TimmTiles
from survbind.errors import InputError
from survbind.extraction.volumes import VolumeExtractor
from survbind.io import resampling
from survbind.io.resampling import load_volume
from survbind.io.volumes import open_scan, scan_files
from survbind.synthetic.volumes import write_volume

# 0.75 mm by an odd count lands between two resampled planes, where rounding could differ.
AFFINE = np.array([[0.75, 0, 0, -31.3], [0, 2.1, 0, 17.7], [0, 0, 3, -804.6], [0, 0, 0, 1]])
VOXELS = np.random.default_rng(0).integers(-1000, 900, (30, 16, 7)).astype(np.int16)


@pytest.fixture(scope="module")
def extractor(tmp_path_factory):
    model = save_tiny_timm(tmp_path_factory.mktemp("timm"))
    return VolumeExtractor(SliceWise(TimmTiles(model, precision="float32")))


def written(name, voxels=VOXELS, affine=AFFINE):
    write_volume(Path(name), voxels, affine)
    return Path(name)


def edit(files, **tags):
    for file in files:
        image = pydicom.dcmread(file)
        image.update(tags)
        image.save_as(file)


def reoriented(codes):
    axes = nibabel.orientations
    change = axes.ornt_transform(axes.axcodes2ornt("RAS"), axes.axcodes2ornt(codes))
    image = nibabel.Nifti1Image(VOXELS, AFFINE).as_reoriented(change)
    return np.asarray(image.dataobj), image.affine


def shuffled_and_compressed():
    """Each slice has its own slope, and the folder holds a scout and other clutter."""
    folder = written("shuffled", *reoriented("LPI"))
    files = sorted(folder.iterdir())
    shutil.copy(files[0], folder / "scout")
    edit([folder / "scout"], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    for slope, (file, name) in enumerate(zip(files, "dagcfbe", strict=True), start=1):
        image = pydicom.dcmread(file)
        image.PixelData = (image.pixel_array * np.uint16(slope)).tobytes()
        image.RescaleSlope = round(1 / slope, 12)
        image.compress(RLELossless, encoding_plugin="pydicom")
        image.save_as(folder / name)
        file.unlink()
    (folder / "notes.txt").write_text("not an image")
    (folder / ".DS_Store").touch()
    return folder


def multi_frame():
    images = [pydicom.dcmread(file) for file in sorted(written("single").iterdir())]
    images = images[3:] + images[:3]

    def groups(image, **tags):
        holder = Dataset()
        for sequence, names in tags.items():
            item = Dataset()
            item.update({name: image.data_element(name).value for name in names})
            setattr(holder, sequence, [item])
        return holder

    whole = Dataset()
    whole.SOPClassUID, whole.Modality = EnhancedCTImageStorage, "CT"
    whole.set_pixel_data(np.stack([image.pixel_array for image in images]), "MONOCHROME2", 16)
    whole.SharedFunctionalGroupsSequence = [
        groups(
            images[0],
            PlaneOrientationSequence=["ImageOrientationPatient"],
            PixelMeasuresSequence=["PixelSpacing"],
            PixelValueTransformationSequence=["RescaleSlope", "RescaleIntercept"],
        )
    ]
    whole.PerFrameFunctionalGroupsSequence = [
        groups(image, PlanePositionSequence=["ImagePositionPatient"]) for image in images
    ]
    whole.save_as("enhanced", enforce_file_format=True)
    return Path("enhanced")


def scaled_in_metres():
    stored = (VOXELS[..., None] + 1024) * 2
    image = nibabel.Nifti1Image(stored, np.diag([1e-3, 1e-3, 1e-3, 1]) @ AFFINE)
    image.header.set_xyzt_units("meter")
    image.header.set_slope_inter(0.5, -1024)
    nibabel.save(image, "metres.nii")
    return Path("metres.nii")


def detached_in_las():
    las = np.diag([-1, 1, 1, 1]) @ AFFINE
    header = {"space": "LAS", "space directions": las[:3, :3].T, "space origin": las[:3, 3]}
    nrrd.write("las.nhdr", VOXELS, header)
    assert [file.name for file in scan_files(Path("las.nhdr"))] == ["las.nhdr", "las.raw.gz"]
    return Path("las.nhdr")


@pytest.mark.parametrize(
    "store",
    [
        lambda: written("flipped.nii", *reoriented("LPS")),
        lambda: written("sagittal.nii.gz", *reoriented("PIL")),
        lambda: written("coronal.nrrd", *reoriented("LIA")),
        lambda: written("sagittal", *reoriented("PIR")),
        shuffled_and_compressed,
        multi_frame,
        scaled_in_metres,
        detached_in_las,
    ],
)
def test_how_a_volume_is_stored_makes_no_difference(extractor, store):
    plain, other = written("plain.nii.gz"), store()
    expected, found = load_volume(plain), load_volume(other)
    np.testing.assert_allclose(found.voxels, expected.voxels, atol=0.2)
    np.testing.assert_allclose(found.origin, AFFINE[:3, 3], atol=1e-3)
    features = [extract_one(extractor, path).features for path in (other, plain)]
    np.testing.assert_allclose(*features, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", ["oblique.nii", "oblique.nrrd", "tilted"])
def test_an_oblique_volume_is_resampled_as_scipy_does(name, monkeypatch):
    monkeypatch.setattr(resampling, "_VOXELS_AT_ONCE", 1500)
    affine = AFFINE.copy()
    affine[:3, :3] = Rotation.from_euler("xz", [20, -35], degrees=True).apply(AFFINE[:3, :3].T).T
    if name == "tilted":
        affine[:3, 2] = AFFINE[:3, 2]
    volume = load_volume(written(name, affine=affine))
    places = volume.origin + 1.5 * np.moveaxis(np.indices(volume.voxels.shape), 0, -1)
    indices = np.moveaxis(nibabel.affines.apply_affine(np.linalg.inv(affine), places), -1, 0)
    expected = ndimage.map_coordinates(
        VOXELS.astype(float), indices, order=1, mode="grid-constant", cval=VOXELS.min()
    )
    np.testing.assert_allclose(volume.voxels, expected, atol=0.3)
    mass = (volume.voxels - VOXELS.min()).sum() * 1.5**3
    assert 0.9 < mass / ((VOXELS - VOXELS.min()).sum() * abs(np.linalg.det(affine))) < 1.02


def test_coords_find_a_spot_in_the_oriented_volume_and_air_is_skipped(extractor):
    voxels = np.full((300, 20, 10), -1000, dtype=np.int16)
    voxels[3:7, 8:12, 2:8] = 200
    path = written("spot.nii", voxels, np.diag([-1.5, 1.5, 1.5, 1]))
    found = extract_one(extractor, path)
    assert found.coords.tolist() == [[300 - 128, 0, 0]]
    volume = load_volume(path, found.attributes["spacing"])
    assert list(volume.voxels.shape) == found.attributes["shape"] == [300, 20, 10]
    assert volume.voxels[294, 10, 5] == pytest.approx(200, abs=0.1)
    assert not len(extract_one(extractor, written("blank.nii", 0 * VOXELS)).features)


def test_mri_has_no_unit_and_ct_has(extractor):
    def features(voxels):
        return extract_one(extractor, written("scan.nii", voxels.astype(np.float32))).features

    mri = np.maximum(VOXELS, 0)
    np.testing.assert_allclose(features(mri * 37.0), features(mri), rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(features(np.where(mri, mri, np.nan)), features(mri), atol=1e-4)
    assert not np.allclose(features(VOXELS + 100), features(VOXELS), rtol=1e-3, atol=1e-4)


def told(extractor, intensity):
    return VolumeExtractor(SliceWise(extractor.encoder.encoder, intensity=intensity))


def inside_the_body():
    voxels = 50 + VOXELS // 50
    voxels[:6] -= 150  # fat
    return voxels


@pytest.mark.parametrize(
    ("voxels", "tags", "truth"),
    [
        (inside_the_body(), {}, "ct"),
        (50 + VOXELS // 50, {}, "ct"),
        (VOXELS, {"Modality": "MR"}, "mri"),
        (inside_the_body(), {"Modality": "MR"}, "mri"),
        (VOXELS, {"Modality": "OT"}, "ct"),
        (VOXELS, {"RescaleIntercept": 0}, "mri"),  # tagged CT, but not in Hounsfield units
    ],
)
def test_a_series_header_tells_ct_from_mri(extractor, voxels, tags, truth):
    edit(written("series", voxels).iterdir(), **tags)
    found = extract_one(extractor, Path("series")).features
    for intensity in ("ct", "mri"):
        features = extract_one(told(extractor, intensity), Path("series")).features
        assert np.array_equal(found, features) == (intensity == truth)


@pytest.mark.parametrize(
    ("voxels", "cause"),
    [
        (inside_the_body(), "no air"),
        (np.pad(inside_the_body(), 20), "no air"),
        (VOXELS.clip(-160, 240), "no air"),
        (VOXELS * 4, "phase image"),
    ],
)
def test_values_that_could_be_ct_or_mri_are_refused_until_told(extractor, voxels, cause):
    path = written("scan.nii", voxels)
    with pytest.raises(InputError, match=rf"scan\.nii could be CT or MRI.*{cause}.*`intensity`"):
        extract_one(extractor, path)
    for intensity in ("ct", "mri"):
        assert len(extract_one(told(extractor, intensity), path).features)


@pytest.mark.parametrize(
    ("voxels", "truth"),
    [
        (VOXELS / 500, "mri"),
        (np.maximum(VOXELS, -40), "mri"),
        (np.pad(VOXELS, 4, constant_values=-3024), "ct"),
    ],
)
def test_standardised_mri_ringing_and_padding_are_no_doubt(extractor, voxels, truth):
    path = written("scan.nii", voxels.astype(np.float32))
    found, expected = (extract_one(e, path).features for e in (extractor, told(extractor, truth)))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("tags", "kept"),
    [
        ({"ImagesInAcquisition": 7}, slice(1, None)),
        ({"ImagesInAcquisition": 7, "Modality": "MR"}, slice(3)),
        ({"NumberOfSlices": 7, "Modality": "PT"}, slice(-1)),
    ],
)
def test_a_series_short_of_its_stated_count_is_refused(extractor, tags, kept):
    edit(files := sorted(written("series").iterdir()), **tags)
    extractor.inspect(Path("series"))
    for file in set(files) - set(files[kept]):
        file.unlink()
    with pytest.raises(InputError, match=f"has {len(files[kept])} slices, and its headers count 7"):
        extractor.inspect(Path("series"))


@pytest.mark.parametrize(
    "tags",
    [
        {"ImagesInAcquisition": 21, "Modality": "MR"},  # one phase of three
        {"ImagesInAcquisition": 27},  # beside a reconstruction with thinner slices
        {"ImagesInAcquisition": 4},  # several acquisitions in one series
        {"ImagesInAcquisition": 9, "ImageType": ["DERIVED", "SECONDARY", "REFORMATTED"]},
        {"ImagesInAcquisition": None},
    ],
)
def test_a_whole_series_with_another_count_is_read(tags):
    edit(written("series").iterdir(), **tags)
    assert open_scan(Path("series")).shape == VOXELS.shape


def test_a_localiser_may_be_among_the_counted_images():
    edit(files := sorted(written("series").iterdir()), ImagesInAcquisition=7)
    edit(files[:1], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    assert open_scan(Path("series")).shape[2] == 6


def cut(file, keep):
    file.write_bytes(file.read_bytes()[:keep])


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda files: files[3].unlink(), "missing or uneven.*IM0002 and IM0004 are 6 mm"),
        (lambda files: shutil.copy(files[2], "series/again"), "one position.*4-D"),
        (lambda files: edit(files[4:], SeriesInstanceUID=generate_uid()), "2 series.*4 slices"),
        (lambda files: edit(files, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]), "localiser"),
        (lambda files: edit(files[:1], ImageOrientationPatient=[0, 1, 0, 0, 0, 1]), "orientations"),
        (lambda files: edit(files, ImagePositionPatient=None), "lacks its position"),
        (lambda files: edit(files, ImageType=["ORIGINAL", "MOSAIC"]), "mosaic"),
        (lambda files: [file.unlink() for file in files[1:]], "single 2-D image"),
        (lambda files: [file.unlink() for file in files], "no DICOM image"),
        (lambda files: cut(files[-1], 0), "IM0006 is empty"),
        (lambda files: cut(files[-1], 400), "IM0006 is truncated"),
        (lambda files: cut(files[-1], -100), "IM0006 is truncated"),
    ],
)
def test_a_bad_series_gets_its_true_cause(spoil, cause):
    spoil(sorted(written("series").iterdir()))
    with pytest.raises(InputError, match=cause):
        load_volume("series")


@pytest.mark.parametrize(
    ("shape", "affine", "cause"),
    [
        ((8, 8, 8, 3), AFFINE, "4-D"),
        ((8, 8, 1), AFFINE, "one slice"),
        ((8, 8, 8), None, "how it is oriented"),
        ((8, 8, 8), np.diag([1e-3, 1e-3, 1e-3, 1]), "impossible geometry"),
        ((900, 900, 900), np.diag([10, 10, 10, 1]), "too large to resample"),
        ((30000, 30000, 30000), AFFINE, "over the limit"),
    ],
)
def test_a_header_alone_refuses_a_volume(extractor, shape, affine, cause):
    header = nibabel.Nifti1Header()
    header.set_data_shape(shape)
    if affine is not None:
        header.set_sform(affine)
    with nibabel.openers.Opener("header.nii.gz", "wb") as file:
        header.write_to(file)
    with pytest.raises(InputError, match=cause):
        extractor.inspect(Path("header.nii.gz"))


@pytest.mark.parametrize("name", ["cut.nii", "cut.nii.gz", "cut.nrrd"])
def test_a_truncated_file_is_called_so(name):
    cut(written(name), -200)
    with pytest.raises(InputError, match=f"{name} is truncated"):
        load_volume(name)


def test_one_wrong_byte_in_a_compressed_nifti_is_noticed():
    content = bytearray(written("scan.nii.gz").read_bytes())
    content[-6] ^= 1
    Path("scan.nii.gz").write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        load_volume("scan.nii.gz")


@pytest.mark.skipif("SURVBIND_DATA" not in os.environ, reason="needs real data")
@pytest.mark.parametrize(
    "name", ["example_ct.nii.gz", "example_mr_sm.nii.gz", "breast1_image.nrrd", "ct_dicom_series"]
)
def test_real_volumes_are_read_as_monai_reads_them(name):
    from monai.transforms import LoadImage

    path = Path(os.environ["SURVBIND_DATA"]) / "formats" / name
    scan, theirs = open_scan(path), LoadImage("PydicomReader" if path.is_dir() else None)(path)
    found, expected = (
        nibabel.as_closest_canonical(nibabel.Nifti1Image(*parts))
        for parts in [(scan.read(), scan.affine), (theirs.numpy(), theirs.affine.numpy())]
    )
    np.testing.assert_allclose(found.affine, expected.affine, atol=1e-3)
    np.testing.assert_array_equal(found.dataobj, expected.dataobj)
