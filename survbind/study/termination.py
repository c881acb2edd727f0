"""A command that is stopped says so, in its exit status and in words."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.exceptions import SIGTERMException

TERMINATED = 128 + signal.SIGTERM


@contextmanager
def reporting_signals(resumes: bool) -> Iterator[None]:
    """Within this block SIGTERM exits with 143, and Ctrl-C stays a `KeyboardInterrupt`.

    Args:
        resumes: Whether the command, when it is run again, goes on from where it was.
    """
    in_main_thread = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}
    if in_main_thread and before[signal.SIGTERM] == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    except SIGTERMException:  # Lightning's own, which would exit with 0
        remedy = "to resume from the last saved step" if resumes else "to get the result"
        print(f"Stopped by SIGTERM. Run the same command again {remedy}.", file=sys.stderr)
        raise SystemExit(TERMINATED) from None
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):  # which Lightning turns into status 1
            raise stop.__context__ from None
        raise
    finally:
        for number, handler in before.items() if in_main_thread else ():
            signal.signal(number, handler)


def take_others_along(kill: Callable[[int], None]) -> None:
    """On SIGTERM, first `kill` the processes that this one launched. They write nothing."""

    def stop(*_: Any) -> None:
        kill(signal.SIGKILL)
        _terminate()

    if signal.getsignal(signal.SIGTERM) is _terminate:
        signal.signal(signal.SIGTERM, stop)


class KeepsSigterm(Callback):
    """Under DDP, Lightning's handler would broadcast in the middle of some other exchange."""

    def __init__(self) -> None:
        self._handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.world_size > 1 and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._handler)


def _terminate(*_: Any) -> None:
    raise SIGTERMException
