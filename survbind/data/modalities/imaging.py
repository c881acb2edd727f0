"""Whole-slide images, and CT or MRI."""

from dataclasses import replace

from survbind.data.modalities.base import Context
from survbind.data.modalities.raw import RawFiles, Unreadable
from survbind.data.patients import Side
from survbind.encoders import SliceWise, TileEncoder, TimmTiles, VolumeEncoder
from survbind.extraction.entries import Entries
from survbind.extraction.slides import SlideExtractor, Tiling
from survbind.extraction.volumes import VolumeExtractor

_DEFAULT_TILING = Tiling()


class Slides(RawFiles):
    """Whole-slide images, which become one vector for each tile of tissue.

    Args:
        column: Names each patient's slides, separated by `;`. Their tiles form one bag.
        encoder: The frozen model. The default is an ImageNet ResNet-18.
        tiling: The size of the tiles, and which are kept.
        unreadable: `missing` goes on without a file that cannot be read, where `error` stops.
        table: A side table, joined by id, to read in place of the main one. Relative to the latter.
        side: `image` or `text`, to align this modality with that side's hub.
        hub: Whether the other modalities of its side are aligned with this one.
    """

    def __init__(
        self,
        column: str,
        encoder: TileEncoder | None = None,
        tiling: Tiling = _DEFAULT_TILING,
        unreadable: Unreadable = "error",
        table: str | None = None,
        side: Side | None = None,
        hub: bool = False,
    ) -> None:
        self.encoder, self.tiling = encoder or TimmTiles(), tiling
        super().__init__(column, SlideExtractor(self.encoder, tiling), unreadable, table, side, hub)

    def _entries(self, context: Context) -> Entries:
        """`resolution` is a fact about some files, not a setting that a model is trained with."""
        standard = SlideExtractor(self.encoder, replace(self.tiling, resolution=None))
        return Entries(context.store, context.name, standard, self.tiling.resolution_of)


class Volumes(RawFiles):
    """CT or MRI, which become one vector for each window of 128³ voxels.

    Args:
        column: Names each patient's NIfTI or NRRD files or DICOM folders, separated by `;`.
        encoder: The frozen model. The default is an ImageNet ResNet-18 on axial slices.
        spacing: The side of a resampled voxel, in millimetres. SAM-Med3D was trained at 1.5.
        unreadable: `missing` goes on without a file that cannot be read, where `error` stops.
        table: A side table, joined by id, to read in place of the main one. Relative to the latter.
        side: `image` or `text`, to align this modality with that side's hub.
        hub: Whether the other modalities of its side are aligned with this one.
    """

    def __init__(
        self,
        column: str,
        encoder: VolumeEncoder | None = None,
        spacing: float = 1.5,
        unreadable: Unreadable = "error",
        table: str | None = None,
        side: Side | None = None,
        hub: bool = False,
    ) -> None:
        self.encoder = encoder or SliceWise()
        extractor = VolumeExtractor(self.encoder, spacing)
        super().__init__(column, extractor, unreadable, table, side, hub)
