"""LightningCLI's configs: the constructors are the schema, and unknown keys are errors."""

import copy
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, reduce
from pathlib import Path
from typing import Any

import torch
import yaml
from jsonargparse import ArgumentError, Namespace
from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.cli import LightningArgumentParser
from lightning.pytorch.plugins import CheckpointIO
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from survbind.data.base import TableDataModule
from survbind.errors import InputError
from survbind.models.trainable import TrainableModel
from survbind.precision import fast_dtype
from survbind.study.checkpoints import AtomicCheckpoints
from survbind.study.layers import Tree, interpolate, merge, nested, read_layer
from survbind.study.tracking import WandbOptions

TRAINING_COMMANDS = ("fit", "crossval")
APPLYING_COMMANDS = ("validate", "test", "predict", "explain")
_DEFAULTS: Tree = {
    "data": {"class_path": "survbind.data.CohortDataModule"},
    "model": {"class_path": "survbind.models.SurvBind"},
}
_PARSER_NOISE = re.compile(
    r"Union subtypes|^Subtypes:|^Errors:|NoneType|^Given value( type|: Namespace)|NestedArg"
)
_TRAINER_DEFAULTS = {
    "devices": 1,
    "enable_checkpointing": False,
    "enable_model_summary": False,
    "log_every_n_steps": 1,
    "num_sanity_val_steps": 0,
}


@dataclass(frozen=True)
class Config:
    """Checked settings, from which each fold builds a fresh model and trainer."""

    parser: LightningArgumentParser
    values: Namespace
    compare: Tree

    @classmethod
    def parse(
        cls, command: str, arguments: Sequence[str] = (), layers: Sequence[Tree] = ()
    ) -> "Config":
        """Stack `layers`, then each `--config`, then the other arguments."""
        files, arguments = take_option(arguments, "--config", "-c")
        tree = reduce(merge, [*layers, *(read_layer(Path(file)) for file in files)], _DEFAULTS)
        context = tree
        remaining: list[str] = []
        for option, text in _options(arguments):
            override = nested(option.removeprefix("--"), _scalar(text))
            context = merge(context, override)
            # The parser would replace the whole dict of modalities, and misreads a nested null.
            if text == "null" or re.match(r"--(compare|data\.(init_args\.)?modalities)", option):
                tree = merge(tree, override)
                remaining = [given for given in remaining if not given.startswith(f"{option}=")]
            else:
                remaining += [option] if text is None else [f"{option}={text}"]
        tree = interpolate(tree, context)
        if isinstance(modalities := _dig(tree, "data", "init_args", "modalities"), dict):
            for removed in [name for name, modality in modalities.items() if modality is None]:
                del modalities[removed]

        # Its rows are config layers, which are checked once they lie over the rest.
        parser, compare = _parser(command), tree.pop("compare", None) or {}
        if not isinstance(compare, dict):
            raise InputError("Give `compare` as keys, such as `models:` and `seeds:`.")
        with _as_input_error():
            values = parser.parse_object(copy.deepcopy(tree))
            return cls(parser, parser.parse_args(remaining, namespace=values), compare)

    def on(self, device: torch.device) -> "Config":
        """The same config, for one process on this device."""
        values = copy.deepcopy(self.values)
        own = [device.index or 0] if device.type == "cuda" else 1
        for name, value in {"devices": own, "num_nodes": 1, "strategy": "auto"}.items():
            values[f"trainer.{name}"] = value
        return Config(self.parser, values, self.compare)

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
        settings |= {
            "max_epochs": epochs,
            "precision": _best_precision(arguments["accelerator"]),
            "enable_progress_bar": sys.stdout.isatty(),
        }
        arguments |= {name: value for name, value in settings.items() if arguments[name] is None}
        arguments["callbacks"] = [*_as_list(arguments["callbacks"]), *callbacks]
        arguments["plugins"] = _with_our_plugins(_as_list(arguments["plugins"]))
        if any(type(callback).__name__ == "ModelCheckpoint" for callback in arguments["callbacks"]):
            arguments["enable_checkpointing"] = True
        if any(word in str(arguments["strategy"]) for word in ("spawn", "fork", "notebook")):
            raise InputError(
                "For several devices, use --trainer.strategy ddp, from a script or shell."
            )
        if "true" in str(arguments["precision"]) and arguments["precision"] != "32-true":
            raise InputError("Set --trainer.precision to 32-true, bf16-mixed or 16-mixed.")
        with _as_input_error():
            return Trainer(**arguments)

    def _instantiate(self, key: str) -> Any:
        with _as_input_error():
            return self.parser.instantiate(Namespace({key: copy.deepcopy(self.values[key])}))[key]


def take_option(arguments: Sequence[str], *names: str) -> tuple[list[str], list[str]]:
    """The values given to an option, and the other arguments."""
    values, others = [], []
    for option, text in _options(arguments):
        if option in names and text is not None:
            values.append(text)
        else:
            others.append(option if text is None else f"{option}={text}")
    return values, others


def _options(arguments: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    """`--a 1 --b=2 --c` gives (`--a`, `1`), (`--b`, `2`) and (`--c`, None)."""
    waiting = list(arguments)
    while waiting:
        option, equals, text = waiting.pop(0).partition("=")
        if equals:
            yield option, text
        elif option.startswith("-") and waiting and not waiting[0].startswith("--"):
            yield option, waiting.pop(0)
        else:
            yield option, None


def _scalar(text: str | None) -> Any:
    try:
        return yaml.safe_load(text or "")
    except yaml.YAMLError:
        return text


def _dig(tree: Any, *keys: str) -> Any:
    return reduce(lambda node, key: node.get(key) if isinstance(node, dict) else None, keys, tree)


@cache
def _parser(command: str) -> LightningArgumentParser:
    parser = LightningArgumentParser(
        prog=f"survbind {command}", description="", exit_on_error=False
    )
    add = parser.add_argument
    add(
        "-c",
        "--config",
        action="config",
        help="A YAML file. Later ones are merged over earlier ones.",
    )
    add("--out", type=str | None, help="The directory to write. The default is a new one.")
    add(
        "--overwrite",
        type=bool,
        default=False,
        nargs="?",
        const=True,
        help="Replace a finished run.",
    )
    add("--ckpt_path", type=str | None, help="A checkpoint to resume `fit` from, or to apply.")
    add(
        "--checkpoint_every",
        type=float,
        default=60.0,
        help="Seconds between the saved epochs from which a killed run resumes.",
    )
    if command in APPLYING_COMMANDS:
        add("--run", type=str | None, help="A run directory, or its model/ folder, to apply.")
    add(
        "--seed_everything", type=int, default=0, help="Seeds the weights, batches and inner split."
    )
    parser.add_lightning_class_args(TableDataModule, "data", subclass_mode=True)
    parser.add_lightning_class_args(TrainableModel, "model", subclass_mode=True)
    parser.add_lightning_class_args(Trainer, "trainer")
    parser.add_class_arguments(WandbOptions, "wandb")
    parser.set_defaults({f"trainer.{name}": value for name, value in _TRAINER_DEFAULTS.items()})
    return parser


def _as_list(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given] if given else []


def _with_our_plugins(plugins: list[Any]) -> list[Any]:
    ours: dict[type, Any] = {CheckpointIO: AtomicCheckpoints()}
    if SLURMEnvironment.detect() and not TorchElasticEnvironment.detect():
        # Lightning's requeueing would resume every later fold from one fold's checkpoint.
        ours[ClusterEnvironment] = SLURMEnvironment(auto_requeue=False)
    given = [kind for kind in ours if any(isinstance(plugin, kind) for plugin in plugins)]
    return plugins + [plugin for kind, plugin in ours.items() if kind not in given]


def _best_precision(accelerator: object) -> str:
    """Mixed precision on a GPU with tensor cores. On a CPU, layers this small gain nothing."""
    if accelerator not in ("auto", "gpu", "cuda") or not torch.cuda.is_available():
        return "32-true"
    mixed = {torch.bfloat16: "bf16-mixed", torch.float16: "16-mixed"}
    return mixed.get(fast_dtype(torch.device("cuda")), "32-true")


@contextmanager
def _as_input_error() -> Iterator[None]:
    try:
        yield
    except (ArgumentError, ValueError, TypeError, MisconfigurationException) as error:
        lines = (line.strip(" -") for line in str(error).splitlines())
        cause = " ".join(dict.fromkeys(line for line in lines if not _PARSER_NOISE.search(line)))
        raise InputError(f"The config is not valid. {cause} `--help` lists the options.") from error
