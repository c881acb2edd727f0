"""Survival models."""

from survbind.models.base import SurvivalModule
from survbind.models.baselines.chest_image import ImageOnly
from survbind.models.baselines.chest_late_fusion import LateFusion
from survbind.models.baselines.chest_multi_fuse import MultiFuse
from survbind.models.baselines.cox import Cox
from survbind.models.baselines.hgcn import HGCN
from survbind.models.baselines.mmd import MMD
from survbind.models.baselines.shaspec import ShaSpec
from survbind.models.mranet.module import MRANet
from survbind.models.survbind.module import SurvBind
from survbind.models.survbind.network import Architecture
from survbind.models.survbind.objective import Objective

__all__ = [
    "HGCN",
    "MMD",
    "Architecture",
    "Cox",
    "ImageOnly",
    "LateFusion",
    "MRANet",
    "MultiFuse",
    "Objective",
    "ShaSpec",
    "SurvBind",
    "SurvivalModule",
]
