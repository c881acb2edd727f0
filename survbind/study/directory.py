"""The run directory."""

import json
import shutil
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from survbind.errors import InputError
from survbind.io.atomic import write_json

RECORD = "run.json"
_OUTPUTS = (
    "baselines.csv",
    "baselines.json",
    "checkpoints",
    "config.yaml",
    "left_out.csv",
    "metrics.json",
    "model",
    "predictions.csv",
    "regions.csv",
)


@dataclass(frozen=True)
class RunDirectory:
    """A folder that holds one run. Nothing finished, and nothing of the user's, is lost unasked."""

    path: Path

    @classmethod
    def choose(cls, out: str | None, default: Path) -> "RunDirectory":
        """`out`, or else `default` with a number added if it is taken."""
        if out:
            return cls(Path(out).expanduser())
        numbered = (
            default.with_name(f"{default.name}-{n}") if n > 1 else default for n in count(1)
        )
        return cls(next(path for path in numbered if not path.exists()))

    def check(self, overwrite: bool) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Give a directory as --out.")
        if (self.path / RECORD).is_file():
            if json.loads((self.path / RECORD).read_text()).get("finished") and not overwrite:
                raise InputError(
                    f"{self.path} holds a finished run. Choose another --out, or add --overwrite."
                )
        elif taken := [name for name in _OUTPUTS if (self.path / name).exists()]:
            raise InputError(
                f"{self.path} is not a run directory, and its {taken[0]} would be replaced. "
                "Choose another --out."
            )

    def start(self, command: str, keep: Path | None = None) -> None:
        """Remove an earlier run's results, so that none can pass for this run's."""
        write_json(self.path / RECORD, {"command": command, "finished": False})
        for output in (self.path / name for name in _OUTPUTS):
            if keep and keep.resolve().is_relative_to(output.resolve()):
                continue
            if output.is_dir():
                shutil.rmtree(output)
            else:
                output.unlink(missing_ok=True)

    def finish(self, record: dict[str, Any]) -> None:
        write_json(self.path / RECORD, record | {"finished": True})
