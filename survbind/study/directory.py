"""The run directory."""

import json
import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from survbind.errors import InputError
from survbind.io.atomic import write_json
from survbind.study.trained import FORMAT_VERSION, PRIVATE

log = logging.getLogger(__name__)

_RECORD = "run.json"
_NEXT, _REPLACED = ".next", ".replaced"
_PROGRESS = {"checkpoints", "jobs"}
_SCORES = {"figures", "left_out.csv", "metrics.json", "predictions.csv", "report.html"}
_RESULTS = _SCORES | {"analysis.json", "baselines.csv", "baselines.json", "regions.csv"}
_MODELS = {"model", PRIVATE}
_TABLES = {"comparison.csv", "comparison.md", "comparison.tex"}
_OUTPUTS = {
    **dict.fromkeys(["fit", "crossval"], _RESULTS | {"checkpoints", "config.yaml", *_MODELS}),
    **dict.fromkeys(["validate", "test", "predict"], _RESULTS),
    "compare": _SCORES | _TABLES | {"config.yaml", "jobs"},
    "explain": {"explanations.csv", "left_out.csv", "pages", "weights"},
}


@dataclass(frozen=True)
class RunDirectory:
    """A folder that holds one run. Nothing finished, and nothing of the user's, is lost unasked.

    A run's `identity` is a list of hashes. Runs that share the first can share their progress.
    A run that is to replace a finished one is made in a folder within it, and moves up once whole.
    """

    path: Path
    command: str

    @property
    def destination(self) -> Path:
        """Where the finished run will be."""
        return self.path.parent if self.path.name == _NEXT else self.path

    @classmethod
    def choose(
        cls, command: str, out: str | None, home: Path = Path("runs"), identity: Sequence[str] = ()
    ) -> "RunDirectory":
        """`out`, or else `home/command` with a number added if another run has taken it."""
        if out:
            return cls(Path(out).expanduser(), command)
        numbered = (cls(home / (f"{command}-{n}" if n > 1 else command), command) for n in count(1))
        return next(own for own in numbered if not own.path.exists() or own._resumes(identity))

    def check(self, overwrite: bool, inputs: Sequence[Path] = ()) -> None:
        """Refuse to replace a finished run unasked, a user's file, or any of the run's `inputs`."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Give a directory as --out.")
        record, earlier = self._record(), self._earlier_outputs()
        if RunDirectory(self.path / _NEXT, self.command)._record().get("finished"):
            return  # `claim` first moves that run up, and then asks again
        if record.get("finished") and not overwrite:
            raise InputError(
                f"{self.path} holds a finished run. Choose another --out, or add --overwrite."
            )
        for name in sorted(_OUTPUTS[self.command]) + ([] if record else [_RECORD]):
            if (self.path / name).exists() and self.path / name not in earlier:
                what = (
                    "has files that its run did not write" if record else "is not a run directory"
                )
                raise InputError(
                    f"{self.path} {what}, and its {name} would be replaced. Choose another --out."
                )
        for needed in (path for path in inputs for output in earlier if _within(path, output)):
            raise InputError(f"This run reads {needed}, which would be replaced. Change --out.")

    @contextmanager
    def claim(
        self,
        overwrite: bool,
        identity: Sequence[str] = (),
        inputs: Sequence[Path] = (),
        keep: Path | None = None,
    ) -> Iterator["RunDirectory"]:
        """Hold the folder, and give the one to write in. The same run goes on if it was cut off.

        Args:
            overwrite: Whether an earlier run may be replaced.
            identity: Of this run.
            inputs: Files that it reads, and so must not replace.
            keep: A checkpoint that it starts from.
        """
        with ExitStack() as held:
            try:
                held.enter_context(FileLock(self.path / ".lock", blocking=False))
            except Timeout:
                raise InputError(
                    f"Another job is writing to {self.path}. Wait for it, or choose another --out."
                ) from None
            following = RunDirectory(self.path / _NEXT, self.command)
            if following._record().get("finished"):  # and then cut off as it moved up
                following._move_up()
            self.check(overwrite, inputs)
            if self._record().get("finished"):
                yield held.enter_context(following.claim(overwrite, identity))
                return
            if self._resumes(identity, exactly=overwrite):
                log.info("Resuming the unfinished run in %s.", self.path)
            elif overwrite or not any(own.name in _PROGRESS for own in self._earlier_outputs()):
                self._clear(keep)
            else:
                raise InputError(
                    f"{self.path} holds an unfinished run of other settings or data. To resume it, "
                    "undo the change. To start again, add --overwrite, or choose another --out."
                )
            self._write({"command": self.command, "finished": False, "identity": list(identity)})
            below = (file for own in self._earlier_outputs() for file in own.rglob(".*.partial"))
            for scratch in [*self.path.glob(".*.partial"), *below]:
                scratch.unlink()
            yield self

    def finish(self, record: dict[str, Any]) -> None:
        self._write({"command": self.command, **record, "finished": True})
        if self.path != self.destination:
            self._move_up()

    def _move_up(self) -> None:
        """Take the earlier run's place. Any step can be repeated, and nothing is deleted first."""
        earlier, replaced = RunDirectory(self.destination, self.command), self.path / _REPLACED
        if earlier._record().get("finished"):
            replaced.mkdir(exist_ok=True)
            for output in [*earlier._earlier_outputs(), earlier.path / _RECORD]:
                output.replace(replaced / output.name)
        for entry in list(self.path.iterdir()):
            if entry.name in _OUTPUTS[self._record()["command"]]:
                entry.replace(earlier.path / entry.name)
            elif entry.is_dir() and entry != replaced:  # from a user's own callback or logger
                shutil.copytree(entry, earlier.path / entry.name, dirs_exist_ok=True)
            elif entry.is_file() and entry.name not in (_RECORD, ".lock"):
                entry.replace(earlier.path / entry.name)
        (self.path / _RECORD).replace(earlier.path / _RECORD)
        shutil.rmtree(self.path, ignore_errors=True)

    def _clear(self, keep: Path | None) -> None:
        """Remove an earlier run's results, so that none can pass for this run's."""
        if record := self._record():
            self._write({"command": record["command"], "finished": False})
        for output in self._earlier_outputs():
            if keep and _within(keep, output):
                continue
            if output.is_dir() and not output.is_symlink():
                shutil.rmtree(output)
            else:
                output.unlink()

    def _earlier_outputs(self) -> list[Path]:
        """What the command that last ran here wrote. Anything else is the user's."""
        names = _OUTPUTS.get(self._record().get("command", ""), set())
        if "format_version" not in self._record():  # format 1 had no private part
            names = names - {PRIVATE}
        return [self.path / name for name in names if (self.path / name).exists()]

    def _resumes(self, identity: Sequence[str], exactly: bool = True) -> bool:
        record, compared = self._record(), slice(None if exactly else 1)
        same = record.get("identity", [])[compared] == list(identity)[compared]
        return bool(identity) and same and record["command"] == self.command

    def _write(self, record: dict[str, Any]) -> None:
        write_json(self.path / _RECORD, record | {"format_version": FORMAT_VERSION})

    def _record(self) -> dict[str, Any]:
        """Empty unless survbind wrote it: other tools have a run.json too."""
        try:
            record = json.loads((self.path / _RECORD).read_text("utf-8"))
        except (OSError, ValueError):
            return {}
        ours = isinstance(record, dict) and str(record.get("command")) in _OUTPUTS
        return record if ours and "finished" in record else {}


def _within(path: Path, folder: Path) -> bool:
    return path.resolve().is_relative_to(folder.resolve())
