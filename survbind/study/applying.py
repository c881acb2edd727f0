"""`validate`, `test` and `predict`: a trained model applied to a table."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from survbind.data import ChestXrayDataModule
from survbind.data.base import TableDataModule
from survbind.errors import InputError
from survbind.io.tables import read_table
from survbind.models import SurvivalModule
from survbind.study import notices
from survbind.study.config import Config, take_option
from survbind.study.directory import RunDirectory
from survbind.study.forecasts import Forecasts, table_of
from survbind.study.layers import Tree, nested, read_layer
from survbind.study.result import Result, write_result
from survbind.study.spreading import own_devices
from survbind.study.trained import MANIFEST, Trained, model_folder_of

log = logging.getLogger(__name__)


def apply(command: str, arguments: Sequence[str], layers: Sequence[Tree] = ()) -> Result:
    trained, config, directory = open_run(command, arguments, layers)
    data, same_table = load_data(command, trained, config, arguments)
    parts, overlap = _forecasts(command, trained, data, same_table)
    forecasts, facts = (
        Forecasts.join(parts),
        {"settings": trained.settings, "seen_in_training": overlap},
    )
    directory.start(command)
    result = write_result(directory, command, data, forecasts, facts, trained.folds[0].model)
    notices.warn_of_informative_missingness(result.baselines)
    return result


def open_run(
    command: str, arguments: Sequence[str], layers: Sequence[Tree]
) -> tuple[Trained, Config, RunDirectory]:
    """The model, the config that its settings lie under, and a directory that may be written."""
    trained, config, home = _open(command, arguments, layers)
    directory = RunDirectory.choose(config["out"], home / command)
    out = directory.path.resolve()
    for folder in (out / "model", out, *out.parents):
        if (folder / MANIFEST).is_file() and any(folder.glob("weights-*.safetensors")):
            raise InputError(
                f"{folder} holds the model itself, which is to be kept and shared without "
                "patients' results. Choose another --out."
            )
    directory.check(config["overwrite"])
    return trained, config, directory


def load_data(
    command: str, trained: Trained, config: Config, arguments: Sequence[str]
) -> tuple[TableDataModule, bool]:
    """The loaded table, and whether it is the training table. The models move to their device."""
    # Predictions are cheap, so one process makes them all, in float32.
    device, data = own_devices(config)[0], config.data()
    trained.folds[0].model.configure_data(data)
    _require_same_unit(trained, data)
    data.schemas = trained.schemas
    same_table = (
        data.table.is_file() and trained.hash(data.table.read_bytes()) == trained.table_hash
    )
    labelled = command in ("validate", "test")
    data.fold = data.group = None
    data.subgroups = [column for column in data.subgroups if _has_column(data, column)]
    if not labelled or len(trained.folds) > 1 or not _has_column(data, data.split):
        data.split = None
    if isinstance(data, ChestXrayDataModule):
        # The training table's box file says nothing of another table, unless the user names it.
        if not same_table and not _names(arguments, "boxes"):
            data.boxes = None
        # Boxes are read with the labels, and the run's predictions may rest on them.
        labelled |= command == "explain" and same_table
    data.load(labelled=labelled, device=device)
    notices.announce_cohort(data)
    notices.warn_of_extrapolation(data.horizons, trained.follow_up)
    for fold in trained.folds:
        fold.model.to(device)
    return data, same_table


def _open(
    command: str, arguments: Sequence[str], layers: Sequence[Tree]
) -> tuple[Trained, Config, Path]:
    """The model, the config that its settings lie under, and the folder for results."""
    runs, _ = take_option(arguments, "--run")
    if not runs:
        checkpoint = Config.parse(command, arguments, layers)["ckpt_path"]
        if not checkpoint:
            raise InputError(
                f"`{command}` needs a trained model. Add --run DIR, or --ckpt_path FILE."
            )
        trained, home = Trained.load_checkpoint(Path(checkpoint)), Path("runs")
        config = Config.parse(command, arguments, [trained.settings, *layers])
        # A training config's `out` is the training run's directory.
        config.values["out"] = next(reversed(take_option(arguments, "--out")[0]), None)
        return trained, config, home

    run = Path(runs[-1]).expanduser()
    folder = model_folder_of(run)
    trained = Trained.load(folder)
    paths = []
    if (run / "config.yaml").is_file():
        original = read_layer(run / "config.yaml")["data"]["init_args"]
        present = [key for key in ("table", "features") if Path(original[key]).exists()]
        paths = [nested(f"data.{key}", original[key]) for key in present]
        if not _names(arguments, "table"):
            paths += _resolutions(original)
    config = Config.parse(command, arguments, [trained.settings, *paths, *layers])
    # Results name patients, so they never go into model/, which gets shared.
    return trained, config, Path("runs") if folder == run else run


def _forecasts(
    command: str, trained: Trained, data: TableDataModule, same_table: bool
) -> tuple[list[Forecasts], int]:
    """Also how many of the scored patients were in training, where that is a surprise."""
    rows = np.arange(len(data.patients))
    if command == "predict":
        return [Forecasts.of(trained.folds, data, rows, "", extras=False)], 0

    saw = trained.saw(data.cohort.ids)
    marked = np.empty(0, dtype=int)
    if data.split or (same_table and len(trained.folds) == 1):
        marked = data.holdout().test if command == "test" else data.holdout().validation
    if len(marked):
        rows = marked
    elif same_table and command == "validate":
        return _inner_validation(trained, data, saw), 0
    elif same_table and len(trained.folds) > 1:
        unseen = [
            (f, np.flatnonzero(~seen & saw.any(1)))
            for f, seen in zip(trained.folds, saw.T, strict=True)
        ]
        return [Forecasts.of([fold], data, own, fold.name) for fold, own in unseen if len(own)], 0
    elif data.split:
        raise InputError(f"{data.table}: column '{data.split}' marks no patient for `{command}`.")

    overlap = 0 if same_table and command == "validate" else int(saw[rows].any(axis=1).sum())
    if overlap:
        log.warning(
            "%d of these %d ids were in training. If they are the same patients, the scores are "
            "optimistic: remove them from the table.",
            *(overlap, len(rows)),
        )
    return [
        Forecasts.of(trained.folds, data, rows, "test" if command == "test" else "validation")
    ], overlap


def _inner_validation(trained: Trained, data: TableDataModule, saw: np.ndarray) -> list[Forecasts]:
    """Each training patient, by the members that held them out."""
    log.info("Scoring the inner split. It chose the epoch, so use it to compare settings only.")
    parts = []
    for fold, seen in zip(trained.folds, saw.T, strict=True):
        if not isinstance(fold.model, SurvivalModule):
            raise InputError("This run has no one validation split. Use `survbind test`.")
        if seen.sum() != len(fold.trained_on):
            raise InputError("The inner split needs every training patient. Remove --data.use.")
        training = data.in_order_of_ids(np.flatnonzero(seen))
        held_out = fold.model.held_out(training)
        unseen = np.flatnonzero(held_out.any(axis=1))
        prediction = fold.model.predict(training.take(unseen), held_out[unseen])
        label = fold.name if len(trained.folds) > 1 else "validation"
        parts.append(Forecasts(table_of([prediction], data, training.rows[unseen], label), {}))
    return parts


def _resolutions(data: Tree) -> list[Tree]:
    """Those supplied for the training table's slides, which `model/` leaves out."""
    return [
        nested(f"data.modalities.{name}.tiling", modality["init_args"]["tiling"])
        for name, modality in (data.get("modalities") or {}).items()
        if "tiling" in modality.get("init_args", {})
    ]


def _names(arguments: Sequence[str], option: str) -> bool:
    return bool(take_option(arguments, f"--data.{option}", f"--data.init_args.{option}")[0])


def _has_column(data: TableDataModule, column: str | None) -> bool:
    return column is not None and data.table.is_file() and column in read_table(data.table, data.id)


def _require_same_unit(trained: Trained, data: TableDataModule) -> None:
    settings = trained.settings["data"]["init_args"]
    if data.time_unit != settings["time_unit"]:
        raise InputError(
            f"The model counts time in {settings['time_unit']}. Convert the table to it."
        )
    data.horizons = data.horizons or settings["horizons"]
