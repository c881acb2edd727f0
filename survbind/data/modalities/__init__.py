"""The kinds of modality. Each turns cells of the cohort table into an `Input`."""

from survbind.data.modalities.base import Context, Modality, Schema
from survbind.data.modalities.columns import Columns
from survbind.data.modalities.features import Features
from survbind.data.modalities.imaging import Slides, Volumes
from survbind.data.modalities.raw import RawFiles
from survbind.data.modalities.text import Text

__all__ = [
    "Columns",
    "Context",
    "Features",
    "Modality",
    "RawFiles",
    "Schema",
    "Slides",
    "Text",
    "Volumes",
]
