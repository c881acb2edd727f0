"""A command's config: its files and options, stacked and checked."""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any

import torch
import yaml
from jsonargparse import Namespace
from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser

from survbind.data.base import TableDataModule
from survbind.errors import InputError
from survbind.models.trainable import TrainableModel
from survbind.study.layers import Tree, interpolate, merge, nested, read_layer
from survbind.study.options import split_options, take_option
from survbind.study.schema import (
    APPLYING_COMMANDS,
    OWN_HINTS,
    as_input_error,
    parser_for,
    refuse_nulls,
)
from survbind.study.tracking import WandbOptions
from survbind.study.trainers import new_trainer

_DEFAULTS: Tree = {
    "data": {"class_path": "survbind.data.CohortDataModule"},
    "model": {"class_path": "survbind.models.SurvBind"},
}
# The parser would replace the whole dict of modalities, and keep the defaults of a class that is
# replaced. It also misreads a nested null.
_MERGED = re.compile(r"--(compare|data\.(init_args\.)?(modalities|codes)|(data|model)\.class_path)")


@dataclass(frozen=True)
class Config:
    """Checked settings, from which each fold builds a fresh model and trainer.

    Args:
        typed: The names of the options that were given on the command line.
    """

    parser: LightningArgumentParser
    values: Namespace
    compare: Tree
    typed: frozenset[str] = frozenset()

    @classmethod
    def parse(
        cls, command: str, arguments: Sequence[str] = (), layers: Sequence[Tree] = ()
    ) -> "Config":
        """Stack `layers`, then each `--config`, then the other arguments."""
        files, arguments = take_option(arguments, "--config", "-c")
        tree = reduce(merge, [*layers, *(read_layer(Path(file)) for file in files)], _DEFAULTS)
        context = tree
        remaining: list[str] = []
        typed = set()
        for option, text in split_options(arguments):
            if option in ("--data", "--model") and re.fullmatch(r"(\w+\.)*[A-Z]\w*", text or ""):
                option += ".class_path"
            typed.add(option.removeprefix("--").replace("init_args.", ""))
            override = nested(option.removeprefix("--"), _scalar(text))
            context = merge(context, override)
            if text == "null" or _MERGED.match(option):
                tree = merge(tree, override)
                remaining = [given for given in remaining if not given.startswith(f"{option}=")]
            else:
                remaining += [option] if text is None else [f"{option}={text}"]
        tree = interpolate(tree, context)
        if isinstance(modalities := _dig(tree, "data", "init_args", "modalities"), dict):
            for removed in [name for name, modality in modalities.items() if modality is None]:
                del modalities[removed]

        # Its rows are config layers, which are checked once they lie over the rest.
        parser, compare = parser_for(command), tree.pop("compare", None) or {}
        if not isinstance(compare, dict):
            raise InputError("Give `compare` as keys, such as `models:` and `seeds:`.")
        with as_input_error():
            values = parser.parse_object(copy.deepcopy(tree))
            values = parser.parse_args(remaining, namespace=values)
        config = cls(parser, values, compare, frozenset(typed))
        if command not in APPLYING_COMMANDS:  # a stored model's settings are as they were trained
            refuse_nulls(config.tree() | {"trainer": {}}, OWN_HINTS)
        return config

    def on(self, device: torch.device) -> "Config":
        """The same config, for one process on this device."""
        values = copy.deepcopy(self.values)
        own = [device.index or 0] if device.type == "cuda" else 1
        for name, value in {"devices": own, "num_nodes": 1, "strategy": "auto"}.items():
            values[f"trainer.{name}"] = value
        return replace(self, values=values)

    def __getitem__(self, key: str) -> Any:
        return self.values[key]

    def tree(self) -> Tree:
        return yaml.safe_load(self.parser.dump(self.values, skip_unset=False, skip_validation=True))

    def data(self) -> TableDataModule:
        return self._instantiate("data")

    def model(self) -> TrainableModel:
        return self._instantiate("model")

    def wandb(self) -> WandbOptions:
        return self._instantiate("wandb")

    def trainer(self, epochs: int = 1, callbacks: Sequence[Any] = (), **settings: Any) -> Trainer:
        """A trainer with the configured arguments, and `settings` for those that are null."""
        arguments = vars(self._instantiate("trainer"))
        with as_input_error():
            return new_trainer(arguments, callbacks, settings | {"max_epochs": epochs})

    def _instantiate(self, key: str) -> Any:
        with as_input_error():
            return self.parser.instantiate(Namespace({key: copy.deepcopy(self.values[key])}))[key]


def _scalar(text: str | None) -> Any:
    try:
        return yaml.safe_load(text or "")
    except yaml.YAMLError:
        return text


def _dig(tree: Any, *keys: str) -> Any:
    return reduce(lambda node, key: node.get(key) if isinstance(node, dict) else None, keys, tree)
