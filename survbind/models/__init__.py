"""Survival models."""

from survbind.models.base import SurvivalModule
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
    "MRANet",
    "Objective",
    "ShaSpec",
    "SurvBind",
    "SurvivalModule",
]
