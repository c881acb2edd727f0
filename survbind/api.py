"""The commands as Python functions. Each imports what it needs, so `import survbind` is instant."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from survbind import cautions
from survbind.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from survbind.metrics.scoring import Metrics
    from survbind.study.checking import Findings
    from survbind.study.comparison import Comparison
    from survbind.study.result import Result

Layer = str | Path | Mapping[str, Any]
Overrides = Mapping[str, Any]


def fit(
    *configs: Layer, out: str | Path | None = None, overrides: Overrides | None = None
) -> Result:
    """Train one model, and score the test split if there is one.

    Args:
        configs: YAML files or dicts, each merged over those before it.
        out: The run directory.
        overrides: Command-line options by name, such as `{"data.table": "patients.csv"}`.
    """
    return _call("fit", configs, {"out": out, **(overrides or {})})


def crossval(
    *configs: Layer, out: str | Path | None = None, overrides: Overrides | None = None
) -> Result:
    """Cross-validate by patient, then fit one model to everyone. Arguments are as for `fit`."""
    return _call("crossval", configs, {"out": out, **(overrides or {})})


def compare(
    *configs: Layer, out: str | Path | None = None, overrides: Overrides | None = None
) -> Comparison:
    """Run the models under `compare` on the same folds. The arguments are those of `fit`."""
    return _call("compare", configs, {"out": out, **(overrides or {})})


def extract(*configs: Layer, overrides: Overrides | None = None) -> dict[str, dict[str, int]]:
    """Fill the feature store, and count each modality's inputs. Arguments are as for `fit`."""
    return _call("extract", configs, overrides or {})


def check(*configs: Layer, overrides: Overrides | None = None) -> Findings:
    """List every problem of a cohort, and train nothing. Arguments are as for `fit`."""
    return _call("check", configs, overrides or {})


def validate(
    run: str | Path,
    table: str | Path | None = None,
    out: str | Path | None = None,
    overrides: Overrides | None = None,
) -> Result:
    """Score a run's validation patients, or its inner split. Arguments are as for `predict`."""
    return _apply("validate", run, table, out, overrides)


def test(
    run: str | Path,
    table: str | Path | None = None,
    out: str | Path | None = None,
    overrides: Overrides | None = None,
) -> Result:
    """Score a run's test patients, or another cohort. The arguments are those of `predict`."""
    return _apply("test", run, table, out, overrides)


def predict(
    run: str | Path,
    table: str | Path | None = None,
    out: str | Path | None = None,
    overrides: Overrides | None = None,
) -> Result:
    """Predict every patient of a table, which needs no outcomes.

    Args:
        run: A run directory, or its `model/` folder.
        table: The patients. The default is the training table.
        out: Where to write `predictions.csv`. The default is a new folder in the run directory.
        overrides: Command-line options by name, such as `{"data.horizons": [730]}`.
    """
    return _apply("predict", run, table, out, overrides)


def explain(
    run: str | Path,
    table: str | Path | None = None,
    out: str | Path | None = None,
    overrides: Overrides | None = None,
    patients: Sequence[str] | str | None = None,
) -> Path:
    """Write a page for each of `patients`, or for all, and give the folder. See `predict`."""
    chosen = {} if patients is None else {"patients": patients}
    return _apply("explain", run, table, out, {**(overrides or {}), **chosen})


def evaluate(
    predictions: str | Path | pd.DataFrame, resamples: int = 1000, chexbert: str | None = None
) -> Metrics:
    """Score a table of risks, reports or boxes from any tool. Risks are scored within `fold`.

    Args:
        chexbert: The file chexbert.pth, to label findings with in place of the rule labeller.
    """
    from survbind.metrics.evaluation import evaluate_table

    labeller = None
    if chexbert:
        from survbind.encoders.chexbert import Chexbert

        labeller = Chexbert(chexbert)
    return evaluate_table(predictions, resamples, labeller)


def demo(
    model: str = "survbind",
    out: str | Path = "runs/demo",
    patients: int = 400,
    arguments: Sequence[str] = (),
) -> Result:
    """Simulate a cohort in `out`, and train and score a model on it into `out/<model>`.

    Args:
        model: `survbind` or `mranet`.
        arguments: More command-line options.
    """
    from survbind.synthetic import generate_chest_cohort, generate_cohort

    cohort = Path(out) / f"{model}-cohort"
    if model == "survbind":
        command, table = "crossval", generate_cohort(cohort, patients, raw=True).table
    else:
        command, table = "fit", generate_chest_cohort(cohort, patients).table
    options = {
        "config": str(files("survbind.configs") / f"{model}_small.yaml"),
        "out": Path(out) / model,
        "overwrite": True,
        "data.table": table,
        "data.features": Path(out) / "features",
    }
    return _first_process(run_command(command, [*_arguments(options), *arguments]))


def run_command(
    command: str, arguments: Sequence[str], layers: Sequence[dict[str, Any]] = ()
) -> Any:
    """Run a command that takes a config. Under DDP, only the first process gets a result."""
    from survbind.study.console import quieten_lightning
    from survbind.study.termination import reporting_signals

    quieten_lightning()
    resumes = command in ("fit", "crossval", "compare", "extract")
    with reporting_signals(resumes), cautions.recording():
        return _dispatch(command, arguments, layers)


def _dispatch(command: str, arguments: Sequence[str], layers: Sequence[dict[str, Any]]) -> Any:
    from survbind.study.config import Config
    from survbind.study.idle_settings import check_settings
    from survbind.study.schema import APPLYING_COMMANDS, TRAINING_COMMANDS

    if command == "explain":
        return resolve_name("survbind.study.explaining:explain")(arguments, layers)
    if command in APPLYING_COMMANDS:
        return resolve_name("survbind.study.applying:apply")(command, arguments, layers)
    config = Config.parse(command, arguments, layers)
    if command != "check":  # which lists this among its findings
        check_settings(command, config)
    if command in TRAINING_COMMANDS:
        return resolve_name("survbind.study.training:train")(command, config)
    module = {"check": "checking", "compare": "comparing", "extract": "extracting"}[command]
    return resolve_name(f"survbind.study.{module}:{command}")(config)


def _apply(
    command: str,
    run: str | Path,
    table: str | Path | None,
    out: str | Path | None,
    overrides: Overrides | None,
) -> Any:
    given = {"run": run, "data.table": table, "out": out}
    return _call(
        command, (), {k: v for k, v in given.items() if v is not None} | dict(overrides or {})
    )


def _call(command: str, configs: Sequence[Layer], options: Overrides) -> Any:
    from survbind.study.layers import read_layer

    layers = [
        config if isinstance(config, dict) else read_layer(Path(str(config)).expanduser())
        for config in map(_plain, configs)
    ]
    options = {name: value for name, value in options.items() if name != "out" or value}
    return _first_process(run_command(command, _arguments(options), layers))


def _arguments(options: Overrides) -> list[str]:
    return [
        f"--{name}={value if isinstance(value, str) else json.dumps(value)}"
        for name, value in _plain(options).items()
    ]


def _plain(value: Any) -> Any:
    """As a config file could hold it: paths as text, and NumPy's and pandas' values as Python's."""
    if hasattr(value, "columns"):
        raise InputError("Save the DataFrame and give its path, to which its paths are relative.")
    value = value.tolist() if hasattr(value, "tolist") else value
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {str(key): _plain(own) for key, own in value.items()}
    if isinstance(value, Iterable):
        return list(map(_plain, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def _first_process(result: Any) -> Any:
    """DDP runs the caller's script in every process. The others have no more to do."""
    if result is None:
        raise SystemExit(0)
    return result
