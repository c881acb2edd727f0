"""Survival models."""

from survbind.models.base import SurvivalModule
from survbind.models.mranet.module import MRANet
from survbind.models.survbind.module import SurvBind
from survbind.models.survbind.network import Architecture
from survbind.models.survbind.objective import Objective

__all__ = ["Architecture", "MRANet", "Objective", "SurvBind", "SurvivalModule"]
