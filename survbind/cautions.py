"""Warnings that bear on a result. Each is logged, and also goes into the page's verdict."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

log = logging.getLogger(__name__)

_given: ContextVar[list[str] | None] = ContextVar("cautions", default=None)


def caution(message: str, shareable: str | None = None) -> None:
    """Warn the user now, and the page's readers later.

    Args:
        message: What the console shows.
        shareable: What the page says, if the message names a patient, a cell or a path.
    """
    log.warning("%s", message)
    if (cautions := _given.get()) is not None and (shareable or message) not in cautions:
        cautions.append(shareable or message)


def given() -> list[str]:
    """What the page is to say of the cautions of the current command."""
    return list(_given.get() or [])


@contextmanager
def recording() -> Iterator[None]:
    """The span of one command."""
    token = _given.set([])
    try:
        yield
    finally:
        _given.reset(token)
