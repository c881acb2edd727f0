"""The options of each command: the constructors are the schema, and unknown keys are errors."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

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
