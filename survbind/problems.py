"""One set of checks, which stop at the first problem in a run and list them all in `check`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from survbind.errors import InputError

_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


@contextmanager
def collect() -> Iterator[list[str]]:
    """Within this block problems are listed, and the checks go on with what is sound."""
    problems: list[str] = []
    token = _collected.set(problems)
    try:
        with step():
            yield problems
    finally:
        _collected.reset(token)


def collecting() -> bool:
    return _collected.get() is not None


def report(problem: str) -> None:
    """Raise `InputError`, unless problems are being collected."""
    problems = _collected.get()
    if problems is None:
        raise InputError(problem)
    if problem not in problems:
        problems.append(problem)


@contextmanager
def step() -> Iterator[None]:
    """A block whose failure, while problems are being collected, ends that block alone."""
    try:
        yield
    except InputError as error:
        if not collecting():
            raise
        report(str(error))
