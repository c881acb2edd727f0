"""A trained model, opened with the table that a command applies it to."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from survbind.data import ChestXrayDataModule
from survbind.data.base import TableDataModule
from survbind.data.cohort import read_patients
from survbind.errors import InputError
from survbind.study import notices
from survbind.study.config import Config
from survbind.study.directory import RunDirectory
from survbind.study.idle_settings import check_settings, is_among, matches
from survbind.study.layers import Tree, flat, nested, read_layer
from survbind.study.options import take_option
from survbind.study.redaction import WEIGHTS_KEYS, folder_settings, table_settings
from survbind.study.roster import Roster
from survbind.study.spreading import own_devices
from survbind.study.trained import MANIFEST, Stored, Trained, TrainedFold, stored_in

log = logging.getLogger(__name__)

# Where frozen weights lie, and how reports and boxes are made, may change after training.
_ADJUSTABLE = " ".join(
    [f"model.{middle}{key}" for key in WEIGHTS_KEYS for middle in ("", "*.")]
    + [f"model.reports.{key}" for key in ("beams", "max_tokens", "loops", "edit", "half_precision")]
    + ["model.boxes"]
)
_FIXED_INPUTS = " ".join(
    [f"data.modalities.*.{key}" for key in ("numeric", "categorical", "side", "hub")]
    + ["data.numeric", "data.categorical"]
)


@dataclass(frozen=True)
class OpenRun:
    """A stored model, and the config of the command that applies it.

    Args:
        model: What predicts new patients.
        private: What scored the run's own patients: after `crossval`, the folds' models.
        config: The command's settings, over the model's.
        home: Where results go by default.
    """

    command: str
    model: Stored
    private: Stored
    config: Config
    home: Path

    @classmethod
    def of(cls, command: str, arguments: Sequence[str], layers: Sequence[Tree]) -> "OpenRun":
        runs, _ = take_option(arguments, "--run")
        if runs and take_option(arguments, "--ckpt_path")[0]:
            raise InputError("--run and --ckpt_path each name a model. Give one of them.")
        if runs:
            opened = cls._of_run(Path(runs[-1]).expanduser(), command, arguments, layers)
        else:
            opened = cls._of_checkpoint(command, arguments, layers)
        check_settings(command, opened.config)
        opened._directory().check(opened.config["overwrite"])
        return opened

    @property
    def roster(self) -> Roster | None:
        """None for a `model/` on its own, which knows nothing of its patients."""
        return self.private.roster

    @property
    def same_table(self) -> bool:
        """Whether the table is the training table."""
        return bool(self.roster and self.roster.is_training_table(self.config.data().table))

    @cached_property
    def trained(self) -> Trained:
        return self._loaded(self.model)

    @cached_property
    def folds(self) -> list[TrainedFold]:
        """The models of the roster, in its order."""
        return (self.trained if self.private is self.model else self._loaded(self.private)).folds

    def load_data(self, only: Sequence[str] = ()) -> TableDataModule:
        """The loaded table, or at least `only` these patients."""
        trained, data, typed = self.trained, self.config.data(), self.config.typed
        trained.folds[0].model.configure_data(data)
        _require_same_unit(trained, data)
        data.schemas, data.only = trained.schemas, list(only)
        data.is_training_table = self.same_table
        labelled = self.command in ("validate", "test")
        if not (labelled and data.is_training_table):  # there, they shaped the split
            data.fold = data.group = None
        # Another table need not have the columns that the training config named.
        if not labelled:
            data.subgroups, data.split = [], None
        if "data.subgroups" not in typed:
            data.subgroups = [column for column in data.subgroups if _has_column(data, column)]
        crossval = self.roster is not None and self.roster.is_crossval
        if "data.split" not in typed and (crossval or not _has_column(data, data.split)):
            data.split = None
        if isinstance(data, ChestXrayDataModule):
            data.draws_by_id = self.model.version < 2
            # Boxes are read with the labels, and the run's predictions may rest on them.
            labelled |= self.command == "explain" and data.is_training_table
        data.load(labelled=labelled, device=self._device)
        notices.announce_cohort(data)
        notices.warn_of_extrapolation(data.horizons, trained.follow_up)
        notices.warn_of_absent_modalities(trained.folds[0].model, data)
        return data

    @cached_property
    def _device(self) -> torch.device:
        """Predictions are cheap, so one process makes them all, in float32."""
        device, *others = own_devices(self.config)
        if others and "trainer.devices" in self.config.typed:
            log.warning("trainer.devices has no effect, as `%s` uses one device.", self.command)
        return device

    def _loaded(self, stored: Stored) -> Trained:
        trained = stored.load(self._model_config)
        for fold in trained.folds:
            fold.model.to(self._device)
        return trained

    @cached_property
    def _model_config(self) -> Config:
        """The model's own settings, with those changes that a trained model can follow."""
        trained, asked = flat(self.private.config.tree()), flat(self.config.tree())
        changes = []
        for name in (name for name, value in asked.items() if value != trained.get(name)):
            new_input = matches(name, "data.modalities.*.class_path") and name.count(".") == 3
            if matches(name, _ADJUSTABLE):
                changes.append(nested(name, asked[name]))
            elif matches(name, _FIXED_INPUTS) or (new_input and name not in trained):
                raise InputError(
                    f"{name} differs from training, and a trained model's inputs are fixed. Give "
                    "the table's columns their names in training, or train again."
                )
            elif name.startswith("model.") and is_among(name, self.config.typed):
                raise InputError(f"{name} would have no effect on a trained model. Remove it.")
            elif name.startswith("model."):
                log.warning("%s has no effect, as the model is trained.", name)
        if not changes:
            return self.private.config
        return Config.parse(self.command, layers=[self.private.settings, *changes])

    @contextmanager
    def writing(self) -> Iterator[RunDirectory]:
        directory, checkpoint = self._directory(), self.config["ckpt_path"]
        inputs = [self.config.data().table, *([Path(checkpoint)] if checkpoint else [])]
        with directory.claim(self.config["overwrite"], inputs=inputs) as claimed:
            yield claimed

    def _directory(self) -> RunDirectory:
        directory = RunDirectory.choose(self.command, self.config["out"], self.home)
        out = directory.path.resolve()
        for folder in (out / "model", out, *out.parents):
            if (folder / MANIFEST).is_file() and any(folder.glob("weights-*.safetensors")):
                raise InputError(
                    f"{folder} holds the model itself, which is to be kept and shared without "
                    "patients' results. Choose another --out."
                )
        return directory

    @classmethod
    def _of_run(
        cls, run: Path, command: str, arguments: Sequence[str], layers: Sequence[Tree]
    ) -> "OpenRun":
        model, private = stored_in(run)

        def opened(*between: Tree) -> OpenRun:
            config = Config.parse(command, arguments, [private.settings, *between, *layers])
            # Results name patients, so they never go into model/, which gets shared.
            return cls(
                command, model, private, config, Path("runs") if model.source == run else run
            )

        if not (run / "config.yaml").is_file():
            return opened()
        original = read_layer(run / "config.yaml")
        paths = {key: original["data"]["init_args"][key] for key in ("table", "features")}
        present = [
            nested(f"data.{key}", path) for key, path in paths.items() if Path(path).exists()
        ]
        plain = opened(*present)
        beside = plain.config.data().table.resolve().parent == Path(paths["table"]).parent
        more = folder_settings(original) * beside + table_settings(original) * plain.same_table
        return opened(*present, *more) if more else plain

    @classmethod
    def _of_checkpoint(
        cls, command: str, arguments: Sequence[str], layers: Sequence[Tree]
    ) -> "OpenRun":
        checkpoint = Config.parse(command, arguments, layers)["ckpt_path"]
        if not checkpoint:
            raise InputError(
                f"`{command}` needs a trained model. Add --run DIR, or --ckpt_path FILE."
            )
        stored = Stored(Path(checkpoint))
        config = Config.parse(command, arguments, [stored.settings, *layers])
        # A training config's `out` is the training run's directory.
        config.values["out"] = next(reversed(take_option(arguments, "--out")[0]), None)
        return cls(command, stored, stored, config, Path("runs"))


def _has_column(data: TableDataModule, column: str | None) -> bool:
    return bool(column and data.table.is_file() and column in read_patients(data.table, data.id))


def _require_same_unit(trained: Trained, data: TableDataModule) -> None:
    settings = trained.settings["data"]["init_args"]
    if data.time_unit != settings["time_unit"]:
        raise InputError(
            f"The model counts time in {settings['time_unit']}. Convert the table to it."
        )
    data.horizons = data.horizons or settings["horizons"]
