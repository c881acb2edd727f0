"""The options of each command: the constructors are the schema, and unknown keys are errors."""

import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pkgutil import resolve_name
from types import NoneType
from typing import Any, get_args, get_type_hints

from jsonargparse import ArgumentError
from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.cli import LightningArgumentParser

from survbind.data.base import TableDataModule
from survbind.errors import InputError
from survbind.models.trainable import TrainableModel
from survbind.study.tracking import WandbOptions

TRAINING_COMMANDS = ("fit", "crossval")
APPLYING_COMMANDS = ("validate", "test", "predict", "explain")
OWN_HINTS = {"checkpoint_every": float, "seed_everything": int, "wandb": WandbOptions}
_PARSER_NOISE = re.compile(
    r"Union subtypes|^Subtypes:|^Errors:|NoneType|^Given value( type|: Namespace|: \{)|NestedArg"
)
_TRAINER_DEFAULTS = {
    "devices": 1,
    "enable_checkpointing": False,
    "enable_model_summary": False,
    "log_every_n_steps": 1,
    "num_sanity_val_steps": 0,
}


@cache
def parser_for(command: str) -> LightningArgumentParser:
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


@contextmanager
def as_input_error() -> Iterator[None]:
    try:
        yield
    except (ArgumentError, ValueError, TypeError, MisconfigurationException) as error:
        lines = (line.strip(" -") for line in str(error).splitlines())
        cause = " ".join(dict.fromkeys(line for line in lines if not _PARSER_NOISE.search(line)))
        cause = cause.replace("a <class 'list'>", "a list in brackets, such as '[a,b]'.")
        raise InputError(f"The config is not valid. {cause} `--help` lists the options.") from error


def refuse_nulls(arguments: dict[str, Any], hints: dict[str, Any], prefix: str = "") -> None:
    """Refuse a null for any setting whose type does not allow one. The parser lets those pass.

    Args:
        arguments: Part of a parsed config.
        hints: The types of its keys, as far as they are known.
        prefix: Leads the names of its options.
    """
    for key, value in arguments.items():
        name, hint = prefix + key, hints.get(key, Any)
        if value is None and hint is not Any and NoneType not in get_args(hint):
            raise InputError(f"{name} cannot be null. Give it a value, or leave it out.")
        if isinstance(value, dict) and "class_path" in value:
            kind = resolve_name(value["class_path"])
            refuse_nulls(value.get("init_args") or {}, _hints_of(kind), f"{name}.")
        elif isinstance(value, dict):
            is_settings = hasattr(hint, "__dataclass_fields__")
            refuse_nulls(value, _hints_of(hint) if is_settings else {}, f"{name}.")


@cache
def _hints_of(kind: type) -> dict[str, Any]:
    hints: dict[str, Any] = {}
    for own in reversed(inspect.getmro(kind)):
        with suppress(NameError):  # a user's annotations may name what is not imported
            hints |= get_type_hints(vars(own).get("__init__", object.__init__))
    return hints
