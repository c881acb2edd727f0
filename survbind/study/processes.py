"""The processes of one DDP run, which all execute the same command."""

import logging
from collections.abc import Callable
from typing import TypeVar, cast

from lightning import Trainer

from survbind.errors import InputError
from survbind.study.termination import take_others_along

_T = TypeVar("_T")


class Processes:
    """Started before the data loads, so that every device helps to extract features."""

    def __init__(self, trainer: Trainer) -> None:
        self._strategy = trainer.strategy
        self.device, self.is_first = self._strategy.root_device, trainer.is_global_zero

    def start(self) -> None:
        if not self.is_first:
            logging.getLogger("survbind").setLevel(logging.ERROR)
        if self._strategy.launcher is not None:
            self._strategy.launcher.launch(self._strategy.setup_environment)
            take_others_along(self._strategy.launcher.kill)

    def decided_by_first(self, decide: Callable[[], _T]) -> _T:
        """Its answer, in every process. If it refuses, the others leave without a word."""
        answer: _T | InputError | None = None
        if self.is_first:
            try:
                answer = decide()
            except InputError as error:
                answer = error
        answer = self._strategy.broadcast(answer)
        if isinstance(answer, InputError):
            raise answer if self.is_first else SystemExit(0)
        return cast(_T, answer)
