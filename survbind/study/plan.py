"""The `compare` part of a config: which models to run, on which endpoints, with which seeds."""

from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

from survbind.data import ChestXrayDataModule
from survbind.errors import InputError, suggestion
from survbind.study.config import Config
from survbind.study.layers import Tree, interpolate, read_layer

_KEYS = ("models", "endpoints", "seeds", "protocol", "only")
_ROW_KEYS = ("data", "model", "trainer")


@dataclass(frozen=True)
class Plan:
    """Checked settings of a comparison.

    Args:
        models: Each row's name, and the config layer that makes it. The first is the reference.
        endpoints: Each endpoint's name, and the data settings that make it.
        protocol: `crossval`, or `fit` for one split with a test set.
    """

    models: dict[str, Tree]
    endpoints: dict[str, Tree] = field(default_factory=lambda: {"": {}})
    seeds: tuple[int, ...] = (0,)
    protocol: str = "crossval"

    @classmethod
    def of(cls, config: Config) -> "Plan":
        given, data = config.compare, config.data()
        _require_known(given, _KEYS, "compare")
        chest = isinstance(data, ChestXrayDataModule)
        models = _named(given, "models") or _rivals("mranet" if chest else "survbind", config)
        for name, layer in models.items():
            _require_known(layer, _ROW_KEYS, f"compare.models.{name}")
        if only := given.get("only"):
            only = list(map(str, only if isinstance(only, list) else [only]))
            _require_known(only, tuple(models), "compare.only")
            models = {name: models[name] for name in only}

        if "seeds" in given and "seed_everything" in config.typed:
            raise InputError("--seed_everything would have no effect. Set --compare.seeds.")
        seeds = given.get("seeds", [config["seed_everything"]])
        if not (
            isinstance(seeds, list) and seeds and all(type(s) is int and s >= 0 for s in seeds)
        ):
            raise InputError("Give compare.seeds as a list of whole numbers, such as [0, 1, 2].")
        holds_out = not data.fold and (data.split or chest)
        protocol = given.get("protocol", "fit" if holds_out else "crossval")
        _require_known([str(protocol)], ("crossval", "fit"), "compare.protocol")
        endpoints = _named(given, "endpoints") or {"": {}}
        return cls(models, endpoints, tuple(dict.fromkeys(seeds)), protocol)


def _rivals(model: str, config: Config) -> dict[str, Tree]:
    shipped = read_layer(Path(str(files("survbind.configs") / f"{model}_comparison.yaml")))
    return _named(interpolate(shipped, config.tree() | shipped)["compare"], "models")


def _named(given: Tree, key: str) -> dict[str, Tree]:
    entries = given.get(key) or {}
    if not isinstance(entries, dict) or not all(
        isinstance(e or {}, dict) for e in entries.values()
    ):
        raise InputError(f"Give compare.{key} as `name: {{settings}}`, one on each line.")
    return {str(name): entry or {} for name, entry in entries.items()}


def _require_known(names: Any, known: tuple[str, ...], place: str) -> None:
    for name in names:
        if name not in known:
            raise InputError(f"{place} has '{name}', which is unknown. {suggestion(name, known)}")
