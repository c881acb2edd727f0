"""Parts that are fitted in one go, with NumPy, and saved along with a network's weights."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import nn

_M = TypeVar("_M", bound=nn.Module)


class Fitted(nn.Module):
    """A module whose NumPy attributes are its state. They stay on the CPU, and load at any shape.

    The constructor sets each such attribute to `unfitted()`, and `fit` replaces it.
    """

    def _array_names(self) -> list[str]:
        return [name for name, value in vars(self).items() if isinstance(value, np.ndarray)]

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        for name in self._array_names():
            destination[prefix + name] = torch.from_numpy(getattr(self, name).copy(order="C"))

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        *_: Any,
    ) -> None:
        for name in self._array_names():
            if prefix + name in state_dict:
                setattr(self, name, state_dict[prefix + name].cpu().numpy())
            else:
                missing_keys.append(prefix + name)


class Mean(Fitted):
    """Some values' mean over the training patients."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mean = np.zeros(width)


def module_list(modules: Iterable[_M]) -> Sequence[_M]:
    """An `nn.ModuleList` whose items keep their type."""
    return cast(Sequence[_M], nn.ModuleList(modules))


def unfitted() -> np.ndarray:
    return np.empty(0)


def inverse_spread(spread: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """What scales each feature to unit variance, and zero for one that is constant."""
    varies = spread > 1e-6 * np.abs(centre)
    return np.divide(1, spread, out=np.zeros_like(spread), where=varies)
