"""Models of format 1, brought to today's format with the same predictions."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from survbind.data.patients import RARE_CATEGORY

State = dict[str, Tensor]


def upgraded_manifest(old: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept its roster here, and its clinical baseline had every narrow table."""
    folds = []
    for fold in old["folds"]:
        layout = fold.get("layout") or fold.get("plan", {}).get("fusion", {}).get("layout", {})
        narrow = [name for name, entry in layout.items() if entry["kind"] == "clinical"]
        folds.append(fold | {"clinical": narrow})
    roster = {"trained_on": [fold["trained_on"] for fold in folds]}
    roster |= {key: old[key] for key in ("table_hash", "salt")}
    return old | {"folds": folds, "roster": roster}


def upgraded_state(old: State) -> State:
    """Its risk is the plain restricted mean, and none of its linear effects changes over time."""
    state = dict(old)
    if "readout.edges" in state and not len(state["readout.baseline.edges"]):
        state["readout.baseline.edges"] = state["readout.edges"]
    for name in old:
        if name.endswith(".median_risk"):
            baseline = name.removesuffix(".median_risk")
            state[f"{baseline}.risk_weights"] = state[f"{baseline}.edges"].diff()
    for mark, owner in (("readout.edges", ""), ("network.blend.weights", "network.")):
        for part in ("chosen", "weights") if mark in state else ():
            state[f"{owner}time_effects.{part}"] = torch.empty(0)
    return state


def upgraded_schemas(old: dict[str, Any], states: Iterable[State]) -> dict[str, Any]:
    """It listed every category. Those with no weight still count as average, now with a warning."""
    levels = (own for state in states for name, own in state.items() if name.endswith("level_code"))
    weighted = {code for own in levels for code in own.tolist()}
    schemas = dict(old)
    for name, schema in old.items():
        if "ranges" in schema:
            categories = [
                [*weighted.intersection(own), RARE_CATEGORY] for own in schema["categories"]
            ]
            schemas[name] = schema | {
                "categories": [own if len(own) > 1 else [] for own in categories],
                "sizes": [0.0] * len(schema["ranges"]),
            }
    return schemas
