"""Writers for the formats that only OpenSlide reads, and the plain way to read a region."""

import numpy as np
import openslide
import pydicom
import simplejpeg
import tifffile
from PIL import Image
from pydicom.encaps import encapsulate


def read_region(path, corner, level, size):
    with openslide.OpenSlide(path) as slide:
        region = slide.read_region(tuple(map(int, corner)), level, size)
    return np.asarray(Image.alpha_composite(Image.new("RGBA", size, "white"), region))[..., :3]


def difference(first, second):
    return np.abs(np.asarray(first).astype(int) - np.asarray(second))


def write_leica(path, pixels, origin):
    """A scan at 1 micron a pixel, which lies at `origin` on a larger, transparent level 0."""
    (height, width), (x, y) = pixels.shape[:2], origin
    description = f"""<?xml version="1.0"?>
    <scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
    <collection sizeX="{1000 * (x + width + 300)}" sizeY="{1000 * (y + height + 300)}"><image>
    <pixels><dimension sizeX="{width}" sizeY="{height}" r="0" ifd="0"/></pixels>
    <view sizeX="{width}000" sizeY="{height}000" offsetX="{x}000" offsetY="{y}000"/>
    <creationDate>2020-01-01T00:00:00Z</creationDate><device model="SCN400" version="1"/>
    <scanSettings><objectiveSettings><objective>10</objective></objectiveSettings>
    <illuminationSettings><numericalAperture>0.4</numericalAperture>
    <illuminationSource>brightfield</illuminationSource>
    </illuminationSettings></scanSettings></image></collection></scn>"""
    tifffile.imwrite(
        path,
        pixels,
        tile=(128, 128),
        description=description,
        metadata=None,
        resolution=(1e4, 1e4),
        resolutionunit="centimeter",
    )
    return path


def write_dicom(folder, pixels, name="slide", jpeg=False):
    """Two files of one series: level 0, at 1 micron a pixel, and a level of half its size."""
    folder.mkdir(exist_ok=True)
    series, paths = pydicom.uid.generate_uid(), []
    for step in (1, 2):
        level = np.asarray(Image.fromarray(pixels).reduce(step))
        count = len(level) // 64
        frames = level.reshape(count, 64, count, 64, 3).swapaxes(1, 2).reshape(-1, 64, 64, 3)
        measures, shared = pydicom.Dataset(), pydicom.Dataset()
        measures.PixelSpacing = [step / 1000] * 2
        shared.PixelMeasuresSequence = [measures]
        file = pydicom.Dataset()
        file.update(
            {
                "SOPClassUID": pydicom.uid.VLWholeSlideMicroscopyImageStorage,
                "SOPInstanceUID": pydicom.uid.generate_uid(),
                "SeriesInstanceUID": series,
                "ImageType": ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
                "DimensionOrganizationType": "TILED_FULL",
                "PhotometricInterpretation": "YBR_FULL_422" if jpeg else "RGB",
                "SharedFunctionalGroupsSequence": [shared],
                "NumberOfFrames": len(frames),
                "SamplesPerPixel": 3,
                "HighBit": 7,
                **dict.fromkeys(["Rows", "Columns"], 64),
                **dict.fromkeys(["BitsAllocated", "BitsStored"], 8),
                **dict.fromkeys(["PlanarConfiguration", "PixelRepresentation"], 0),
                **dict.fromkeys(["TotalPixelMatrixRows", "TotalPixelMatrixColumns"], len(level)),
            }
        )
        file.file_meta = pydicom.dataset.FileMetaDataset()
        if jpeg:
            file.file_meta.TransferSyntaxUID = pydicom.uid.JPEGBaseline8Bit
            file.PixelData = encapsulate(
                [simplejpeg.encode_jpeg(f, 95, "RGB", "422") for f in frames]
            )
        else:
            file.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
            file.PixelData = frames.tobytes()
        paths.append(folder / f"{name}-{step}.dcm")
        file.save_as(paths[-1], enforce_file_format=True)
    return paths
