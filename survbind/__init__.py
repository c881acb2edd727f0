"""Survival prediction from incomplete clinical data."""

from survbind.api import (
    check,
    compare,
    crossval,
    demo,
    evaluate,
    explain,
    extract,
    fit,
    predict,
    test,
    validate,
)
from survbind.errors import InputError
from survbind.study.starting import init

__all__ = [
    "InputError",
    "check",
    "compare",
    "crossval",
    "demo",
    "evaluate",
    "explain",
    "extract",
    "fit",
    "init",
    "predict",
    "test",
    "validate",
]
