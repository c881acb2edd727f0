"""Settings that would have no effect. None is accepted in silence."""

import logging
from collections.abc import Collection, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, NamedTuple

from survbind.errors import InputError
from survbind.study.config import Config
from survbind.study.layers import flat
from survbind.study.schema import APPLYING_COMMANDS

log = logging.getLogger(__name__)


class Rule(NamedTuple):
    """Settings, as patterns between spaces, that have no effect for some reason.

    Args:
        misleads: Whether a user who types one expects another result. If not, it is just meant for
            another command, and a config that they share may hold it.
    """

    patterns: str
    reason: str
    misleads: bool = True


def check_settings(command: str, config: Config, typed: Collection[str] | None = None) -> None:
    """Refuse an idle setting that was typed to change the result, and warn of the others.

    Args:
        command: The command that is about to run.
        config: Its settings.
        typed: The names of those that were given for this run alone. The default is the options
            of the command line.
    """
    values, typed = flat(config.tree()), config.typed if typed is None else typed
    defaults = _defaults(command, values["data.class_path"], values["model.class_path"])
    changed = [name for name, value in values.items() if value != defaults.get(name)]
    changed += ["compare"] * bool(config.compare)
    for rule in _rules(command, values):
        for name in (name for name in changed if matches(name, rule.patterns)):
            if is_among(name, typed) and rule.misleads:
                raise InputError(f"{name} would have no effect, as {rule.reason}. Remove it.")
            if is_among(name, typed) or (rule.misleads and command not in APPLYING_COMMANDS):
                log.warning("%s has no effect, as %s.", name, rule.reason)


def matches(name: str, patterns: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns.split())


def is_among(name: str, typed: Collection[str]) -> bool:
    """Whether the setting, one that holds it, or one of its parts was typed."""
    return any(f"{name}.".startswith(f"{own}.") or own.startswith(f"{name}.") for own in typed)


@cache
def _defaults(command: str, data: str, model: str) -> dict[str, Any]:
    layer = {"data": {"class_path": data}}
    with suppress(InputError):  # a user's own model may have arguments with no default
        return flat(Config.parse(command, layers=[layer, {"model": {"class_path": model}}]).tree())
    return flat(Config.parse(command, layers=[layer]).tree())


def _rules(command: str, values: dict[str, Any]) -> Iterator[Rule]:
    chest = "data.image" in values
    if command != "compare":
        yield Rule("compare", "only `compare` reads it", False)
    if command in ("check", "extract"):
        yield Rule("out overwrite ckpt_path", f"`{command}` writes no run", False)
    if command in APPLYING_COMMANDS:
        yield from _of_applying(command, values)
        return
    yield Rule("data.allow_missing", "it is for new patients", False)
    if command == "fit":
        drawn = "data.folds" if chest and not values["data.split"] else "data.folds data.group"
        yield Rule(drawn + " data.seed" * (not chest), "`fit` draws no folds", False)
    elif values["data.fold"]:
        yield Rule("data.folds" + " data.seed" * (not chest), "data.fold names the folds")
    if command == "compare":
        yield Rule("ckpt_path", "`compare` trains every model from the start")
        yield Rule("data.subgroups", "`compare` scores no subgroups", False)
    if not values["data.event"]:
        codes = "data.event_values data.censored_values data.competing_values"
        yield Rule(codes, "data.event names no column")
    if values["trainer.logger"] not in (None, True):
        yield Rule("wandb.project wandb.entity", "trainer.logger takes the place of ours")
    yield from _of_chests(values) if chest else _of_sides(values)
    yield from _of_model(values["model.class_path"].rpartition(".")[2], values)


def _of_applying(command: str, values: dict[str, Any]) -> Iterator[Rule]:
    training = "seed_everything checkpoint_every wandb.* data.seed data.folds data.batch_*"
    placing = ("trainer.accelerator", "trainer.devices")
    loop = [name for name in values if name.startswith("trainer.") and name not in placing]
    yield Rule(" ".join([training, *loop]), f"`{command}` trains nothing", False)
    yield Rule("data.fold data.group", "the model is trained. For groups, there is data.subgroups")
    if command in ("predict", "explain"):
        yield Rule("data.split", f"`{command}` takes every patient")
        yield Rule("data.subgroups data.score_with", f"`{command}` scores nothing", False)


def _of_chests(values: dict[str, Any]) -> Iterator[Rule]:
    if not values["data.image"] and values["data.boxes"]:
        yield Rule("data.boxes", "data.image is null")
    if any(name.startswith("data.sections.") for name in values):
        yield Rule(
            "data.report data.findings data.impression data.lexicon.*", "data.sections is set"
        )
    elif values["data.report"]:
        named = [name for name in ("data.findings", "data.impression") if values[name]]
        yield Rule(" ".join(named), "data.report is set")


def _of_sides(values: dict[str, Any]) -> Iterator[Rule]:
    sides = {name: side for name, side in values.items() if matches(name, "data.modalities.*.side")}
    with_hub = {side for name, side in sides.items() if values.get(f"{name[:-4]}hub")}
    lonely = [name for name, side in sides.items() if side and side not in with_hub]
    yield Rule(" ".join(lonely), "no modality of that side has `hub: true`")


def _of_model(model: str, values: dict[str, Any]) -> Iterator[Rule]:
    if model in ("Cox", "LateFusion"):
        loop = "trainer.max_* trainer.min_* trainer.limit_* trainer.precision trainer.callbacks"
        yield Rule(loop, f"{model} is fitted with no training loop", False)
    if model == "MRANet" and values["model.detector_run"]:
        yield Rule("model.detector.*", "the detector comes from model.detector_run")
    if model == "MultiFuse":
        yield Rule("model.survival.findings", "MultiFuse reads the report itself")
    if model == "ImageOnly" and not values["model.tuned"]:
        yield Rule("model.backbone_learning_rate", "model.tuned is false")
