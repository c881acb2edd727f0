"""The cohort table, its modalities, splits and batches."""

from survbind.data.chest.datamodule import ChestXrayDataModule
from survbind.data.datamodule import CohortDataModule
from survbind.data.modalities import Columns, Features, Modality, Slides, Text, Volumes

__all__ = [
    "ChestXrayDataModule",
    "CohortDataModule",
    "Columns",
    "Features",
    "Modality",
    "Slides",
    "Text",
    "Volumes",
]
