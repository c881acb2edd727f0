"""How a run was made, in a form that can be shared."""

import platform
from importlib.metadata import version
from typing import Any

from survbind.data.base import TableDataModule
from survbind.data.modalities import Columns
from survbind.models import MRANet
from survbind.models.baselines.chest_inputs import ChestInputs
from survbind.models.mranet.network import MRANetwork
from survbind.models.trainable import TrainableModel
from survbind.study.layers import flat
from survbind.study.redaction import without_paths
from survbind.study.trained import TrainedFold

_MOST_COLUMNS = 100
_PACKAGES = ("survbind", "torch", "lightning", "transformers", "timm", "numpy", "scipy")


def versions() -> dict[str, str]:
    return {name: version(name) for name in _PACKAGES} | {"python": platform.python_version()}


def describe_method(
    data: TableDataModule, fold: TrainedFold, facts: dict[str, Any]
) -> dict[str, Any]:
    model = fold.model
    settings = facts.get("settings", {}).get("model", {}).get("init_args", {})
    return {
        "model": type(model).__name__,
        "outcome": data.endpoint.columns,
        "landmark": data.landmark,
        "fold": data.fold,
        "group": data.group,
        "split": data.split,
        "split_seed": data.seed,
        "earlier_detector": isinstance(model, MRANet) and model.has_earlier_detector,
        "score_with": getattr(data, "score_with", []),
        "modalities": list(model.layout or data.patients.available),
        "clinical_columns": ", ".join(_input(data, name) for name in fold.clinical),
        "inputs": {name: _input(data, name) for name in data.schemas if name in model.layout}
        | _frozen_parts(model),
        "settings": flat(without_paths(settings)),
    }


def _input(data: TableDataModule, name: str) -> str:
    modality, schema = data.modalities[name], data.schemas[name]
    if encoder := getattr(modality, "encoder", None):
        return _encoder(encoder)
    if isinstance(modality, Columns):
        columns = modality.columns([], schema)
        return ", ".join(columns) if len(columns) <= _MOST_COLUMNS else f"{len(columns):,} columns"
    return "features made beforehand" + (f", {schema['width']} wide" if "width" in schema else "")


def _frozen_parts(model: TrainableModel) -> dict[str, str]:
    if not isinstance(network := getattr(model, "network", None), MRANetwork):
        return {}
    parts = {"image": _encoder(network.settings.backbone)}
    if isinstance(model, MRANet) and "reports" in network.plan:
        parts["report decoder"] = without_paths(network.settings.reports.decoder)
        if model.text_encoder:
            parts["report encoder, in training"] = _encoder(model.text_encoder)
    inputs = getattr(model, "inputs", None)
    if isinstance(inputs, ChestInputs) and "report" in model.layout:
        parts["report"] = f"the true report, through {_encoder(inputs.text_encoder)}"
    return parts


def _encoder(encoder: Any) -> str:
    return f"{type(encoder).__name__} {without_paths(getattr(encoder, 'model', ''))}".strip()
