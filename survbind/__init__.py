"""Survival prediction from incomplete clinical data."""

from survbind.api import crossval, demo, evaluate, fit, predict, test, validate
from survbind.errors import InputError

__all__ = ["InputError", "crossval", "demo", "evaluate", "fit", "predict", "test", "validate"]
