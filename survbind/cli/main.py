"""The `survbind` command."""

from __future__ import annotations

import argparse
import gc
import logging
import shlex
import sys
from collections.abc import Sequence
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path

from survbind import api
from survbind.cli.show import show
from survbind.errors import InputError
from survbind.study.starting import init

_MODELS = ("survbind", "mranet")
_CONFIGURED = {
    "fit": "train one model, and score the test split if there is one",
    "crossval": "cross-validate by patient, then fit one model to everyone",
    "compare": "run baselines and ablations on the same folds, into one table",
    "extract": "turn raw slides, scans and texts into features, and nothing else",
    "check": "list every problem of a table and its files, and train nothing",
    "validate": "score a trained model on its validation patients",
    "test": "score a trained model on its test patients, or on another cohort",
    "predict": "predict new patients; no outcomes are needed",
    "explain": "write a page for each patient, on what their prediction rests on",
}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options, rest = parser.parse_known_args(arguments)
    if options.command is None:
        parser.print_help(sys.stderr)
        return 2
    if rest and options.command in _PLAIN:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    _log_to_console()
    try:
        if options.command not in _PLAIN:
            return _run_configured(options, rest)
        _PLAIN[options.command](options)
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\nInterrupted. The same command goes on from here.", file=sys.stderr)
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "survbind", description="Survival prediction from incomplete clinical data."
    )
    parser.add_argument("--version", action="version", version=f"survbind {version('survbind')}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, purpose in _CONFIGURED.items():
        commands.add_parser(name, help=purpose, add_help=False)

    _add_init(commands.add_parser("init", help="write a starter config for your table and folders"))
    evaluate = commands.add_parser("evaluate", help="score a predictions table from any tool")
    evaluate.add_argument(
        "file", help="has time, event and risk; or report and reference; or boxes"
    )
    evaluate.add_argument("--out", type=Path, help="a directory in which to write metrics.json")
    evaluate.add_argument("--chexbert", help="chexbert.pth, in place of the rule labeller")
    evaluate.add_argument("--json", action="store_true", help="print JSON in place of a table")
    evaluate.add_argument("--resamples", type=_count, default=1000, help="for the intervals")

    demo = commands.add_parser(
        "demo", help="train and score both models on simulated cohorts", allow_abbrev=False
    )
    demo.add_argument("--out", default="runs/demo", help="default: %(default)s")
    demo.add_argument("--only", choices=_MODELS, help="run one of the models")
    simulate = commands.add_parser("simulate", help="write a simulated cohort with a known hazard")
    simulate.add_argument("directory", type=Path)
    kind = simulate.add_mutually_exclusive_group()
    kind.add_argument("--chest", action="store_true", help="chest X-rays, for MRANet")
    kind.add_argument("--raw", action="store_true", help="slides and scans, not their features")
    simulate.add_argument("--seed", type=_count, default=0)
    simulate.add_argument("--signal", choices=["linear", "focal"], default="linear")
    for command in (demo, simulate):
        command.add_argument("--patients", type=_count, default=400, help="default: %(default)s")
    return parser


def _add_init(init: argparse.ArgumentParser) -> None:
    init.add_argument("template", help="survbind, mranet, or a shipped config's name")
    init.add_argument("directory", type=Path, help="where to write config.yaml")
    init.add_argument("--table", type=Path, help="your table of patients")
    init.add_argument(
        "--folder",
        action="append",
        default=[],
        metavar="NAME=DIR",
        help="a modality's folder, or a pattern such as 'slide=slides/{id}*.svs'",
    )
    doubts = init.add_argument_group("where the table leaves a doubt")
    for name in ("id", "event", "baseline"):
        doubts.add_argument(f"--{name}", metavar="COLUMN")
    doubts.add_argument("--time", nargs="+", metavar="COLUMN")
    doubts.add_argument("--time_unit", choices=["hours", "days", "weeks", "months", "years"])
    for name in ("event", "censored", "competing"):
        doubts.add_argument(f"--{name}_values", nargs="+", metavar="CODE")


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number of 0 or more")
    return int(text)


def _init(options: argparse.Namespace) -> None:
    settings = {
        name: value for name, value in vars(options).items() if name not in ("command", "folder")
    }
    named = (text.rpartition("=") for text in options.folder)
    folders = {name or Path(folder).name: Path(folder) for name, _, folder in named}
    if len(folders) < len(options.folder):
        raise InputError("Two folders have one name. Give each as --folder NAME=DIR.")
    config = shlex.quote(str(init(**settings, folders=folders)))
    print(f"Wrote {config}. Read it, then run: survbind check --config {config}")


def _evaluate(options: argparse.Namespace) -> None:
    import json

    from survbind.io.atomic import write_json
    from survbind.study.summary import format_metrics

    destination = options.out and options.out / "metrics.json"
    if destination and destination.exists():
        raise InputError(f"{destination} exists. Choose another --out.")
    metrics = api.evaluate(options.file, options.resamples, options.chexbert)
    if destination:
        write_json(destination, metrics)
    print(json.dumps(metrics, indent=2) if options.json else format_metrics(metrics))


def _simulate(options: argparse.Namespace) -> None:
    from survbind.synthetic import generate_chest_cohort, generate_cohort

    arguments = options.directory, options.patients, options.seed
    if options.chest and options.signal != "linear":
        raise InputError("--signal shapes simulated slides, and --chest has none. Remove it.")
    if options.chest:
        print(generate_chest_cohort(*arguments).table)
    else:
        print(generate_cohort(*arguments, options.signal, raw=options.raw).table)


_PLAIN = {"evaluate": _evaluate, "init": _init, "simulate": _simulate}


def _import_libraries() -> None:
    """Their many objects all last, and scanning them for garbage would take seconds."""
    gc.disable()
    import survbind.study.config  # noqa: F401

    gc.freeze()
    gc.enable()


def _run_configured(options: argparse.Namespace, rest: list[str]) -> int:
    _require_options(rest)
    if "torch" not in sys.modules:
        _import_libraries()
    if options.command != "demo":
        result = api.run_command(options.command, rest)
        return 0 if result is None else show(options.command, result)
    reports = []
    for model in [options.only] if options.only else _MODELS:
        print(f"\n{model}, on a simulated cohort", flush=True)
        result = api.demo(model, options.out, options.patients, rest)
        show("fit", result)
        reports.append(f"Report: {result.directory / 'report.html'}")
    if len(reports) > 1:
        print("", *reports, sep="\n")
    return 0


def _require_options(arguments: list[str]) -> None:
    """`init` takes a bare path and `--table`, so people try both with the other commands."""
    if any(argument.partition("=")[0] == "--table" for argument in arguments):
        raise InputError("This command takes its table as --data.table FILE.")
    for before, argument in pairwise(["", *arguments]):
        if not argument.startswith("-") and (not before.startswith("-") or "=" in before):
            raise InputError(
                f"'{argument}' follows no option. Put --config, --run or --data.table before a "
                "path, and quotes around a value with spaces, as in --data.horizons '[365, 730]'."
            )


class _Console(logging.Handler):
    """Gives a warning once, and not again for every fold."""

    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno < logging.WARNING:
            print(message, file=sys.stderr)
        elif message not in self._warned:
            self._warned.add(message)
            print(f"warning: {message}", file=sys.stderr)


def _log_to_console() -> None:
    logger = logging.getLogger("survbind")
    logger.handlers = [_Console()]
    logger.setLevel(logging.INFO)
