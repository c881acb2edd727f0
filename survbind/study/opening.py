"""A trained model, opened with the table that a command applies it to."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from survbind.data import ChestXrayDataModule
from survbind.data.base import TableDataModule
from survbind.errors import InputError
from survbind.io.tables import read_table
from survbind.study import notices
from survbind.study.config import Config
from survbind.study.directory import RunDirectory
from survbind.study.layers import Tree, nested, read_layer
from survbind.study.options import take_option
from survbind.study.redaction import folder_settings, table_settings
from survbind.study.spreading import own_devices
from survbind.study.trained import MANIFEST, Trained, model_folder_of


@dataclass(frozen=True)
class OpenRun:
    """`config` lies over the model's settings, and results go into `home` by default."""

    command: str
    trained: Trained
    config: Config
    home: Path

    @classmethod
    def of(cls, command: str, arguments: Sequence[str], layers: Sequence[Tree]) -> "OpenRun":
        runs, _ = take_option(arguments, "--run")
        if runs:
            opened = cls._of_run(Path(runs[-1]).expanduser(), command, arguments, layers)
        else:
            opened = cls._of_checkpoint(command, arguments, layers)
        opened._directory().check(opened.config["overwrite"])
        return opened

    @property
    def same_table(self) -> bool:
        """Whether the table is the training table."""
        return self.trained.was_trained_on(self.config.data().table)

    def load_data(self, only: Sequence[str] = ()) -> TableDataModule:
        """The loaded table, or at least `only` these patients. The models move to their device."""
        # Predictions are cheap, so one process makes them all, in float32.
        trained, device, data = self.trained, own_devices(self.config)[0], self.config.data()
        trained.folds[0].model.configure_data(data)
        _require_same_unit(trained, data)
        data.schemas, data.only = trained.schemas, list(only)
        labelled, same_table = self.command in ("validate", "test"), self.same_table
        if not (labelled and same_table):  # in the training table, they shaped the split
            data.fold = data.group = None
        data.subgroups = [column for column in data.subgroups if _has_column(data, column)]
        if not labelled or len(trained.folds) > 1 or not _has_column(data, data.split):
            data.split = None
        if isinstance(data, ChestXrayDataModule):
            # Boxes are read with the labels, and the run's predictions may rest on them.
            labelled |= self.command == "explain" and same_table
        data.load(labelled=labelled, device=device)
        notices.announce_cohort(data)
        notices.warn_of_extrapolation(data.horizons, trained.follow_up)
        for fold in trained.folds:
            fold.model.to(device)
        return data

    @contextmanager
    def writing(self) -> Iterator[RunDirectory]:
        directory, checkpoint = self._directory(), self.config["ckpt_path"]
        inputs = [self.config.data().table, *([Path(checkpoint)] if checkpoint else [])]
        with directory.claim(self.config["overwrite"], inputs=inputs):
            yield directory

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
        folder = model_folder_of(run)
        trained = Trained.load(folder)

        def opened(*between: Tree) -> OpenRun:
            config = Config.parse(command, arguments, [trained.settings, *between, *layers])
            # Results name patients, so they never go into model/, which gets shared.
            return cls(command, trained, config, Path("runs") if folder == run else run)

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
        trained = Trained.load_checkpoint(Path(checkpoint))
        config = Config.parse(command, arguments, [trained.settings, *layers])
        # A training config's `out` is the training run's directory.
        config.values["out"] = next(reversed(take_option(arguments, "--out")[0]), None)
        return cls(command, trained, config, Path("runs"))


def _has_column(data: TableDataModule, column: str | None) -> bool:
    return column is not None and data.table.is_file() and column in read_table(data.table, data.id)


def _require_same_unit(trained: Trained, data: TableDataModule) -> None:
    settings = trained.settings["data"]["init_args"]
    if data.time_unit != settings["time_unit"]:
        raise InputError(
            f"The model counts time in {settings['time_unit']}. Convert the table to it."
        )
    data.horizons = data.horizons or settings["horizons"]
