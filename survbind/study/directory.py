"""The run directory."""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from survbind.errors import InputError
from survbind.io.atomic import write_json

log = logging.getLogger(__name__)

RECORD = "run.json"
_PROGRESS = ("checkpoints", "jobs")
_OUTPUTS = (
    *_PROGRESS,
    "analysis.json",
    "baselines.csv",
    "baselines.json",
    "comparison.csv",
    "comparison.md",
    "comparison.tex",
    "config.yaml",
    "figures",
    "left_out.csv",
    "metrics.json",
    "model",
    "predictions.csv",
    "regions.csv",
    "report.html",
)


@dataclass(frozen=True)
class RunDirectory:
    """A folder that holds one run. Nothing finished, and nothing of the user's, is lost unasked."""

    path: Path

    @classmethod
    def choose(cls, out: str | None, default: Path, identity: str | None = None) -> "RunDirectory":
        """`out`, or else `default` with a number added if another run has taken it."""
        if out:
            return cls(Path(out).expanduser())
        numbered = (
            cls(default.with_name(f"{default.name}-{n}") if n > 1 else default) for n in count(1)
        )
        return next(own for own in numbered if not own.path.exists() or own._resumes(identity))

    def check(self, overwrite: bool) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Give a directory as --out.")
        if record := self._record():
            if record["finished"] and not overwrite:
                raise InputError(
                    f"{self.path} holds a finished run. Choose another --out, or add --overwrite."
                )
        elif taken := [name for name in (*_OUTPUTS, RECORD) if (self.path / name).exists()]:
            raise InputError(
                f"{self.path} is not a run directory, and its {taken[0]} would be replaced. "
                "Choose another --out."
            )

    @contextmanager
    def claim(
        self, command: str, identity: str, overwrite: bool, keep: Path | None = None
    ) -> Iterator[None]:
        """Hold the folder for a long run, which goes on from the same one if that was cut off."""
        with ExitStack() as held:
            try:
                held.enter_context(FileLock(self.path / ".lock", blocking=False))
            except Timeout:
                raise InputError(
                    f"Another job is writing to {self.path}. Wait for it, or choose another --out."
                ) from None
            self.check(overwrite)
            if self._resumes(identity):
                log.info("Resuming the unfinished run in %s.", self.path)
            elif overwrite or not any((self.path / name).exists() for name in _PROGRESS):
                self.start(command, keep, identity)
            else:
                raise InputError(
                    f"{self.path} holds an unfinished run of other settings or data. To resume it, "
                    "undo the change. To start again, add --overwrite, or choose another --out."
                )
            for scratch in self.path.rglob(".*.partial"):
                scratch.unlink()
            yield

    def start(self, command: str, keep: Path | None = None, identity: str | None = None) -> None:
        """Remove an earlier run's results, so that none can pass for this run's."""
        record = {"command": command, "finished": False}
        write_json(self.path / RECORD, record)
        for output in (self.path / name for name in _OUTPUTS):
            if keep and keep.resolve().is_relative_to(output.resolve()):
                continue
            if output.is_dir():
                shutil.rmtree(output)
            else:
                output.unlink(missing_ok=True)
        write_json(self.path / RECORD, record | {"identity": identity})

    def finish(self, record: dict[str, Any]) -> None:
        write_json(self.path / RECORD, record | {"finished": True})

    def _resumes(self, identity: str | None) -> bool:
        return identity is not None and self._record().get("identity") == identity

    def _record(self) -> dict[str, Any]:
        """Empty unless survbind wrote it: other tools have a run.json too."""
        try:
            record = json.loads((self.path / RECORD).read_text("utf-8"))
        except (OSError, ValueError):
            return {}
        return record if isinstance(record, dict) and {"command", "finished"} <= set(record) else {}
