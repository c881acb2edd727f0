"""Each command's result, on the console."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from survbind.study.comparison import Comparison
    from survbind.study.result import Result


def show(command: str, result: Any) -> int:
    """Print it, and give the exit status."""
    if command == "check":
        print(result)
        return 2 if result.problems else 0
    if command == "extract":
        for modality, counts in result.items():
            print(f"{modality}: " + ", ".join(f"{count} {kind}" for kind, count in counts.items()))
    elif command == "explain":
        print(f"Pages: {result}")
    else:
        (_show_comparison if command == "compare" else _show_run)(result)
        print(f"\nResults: {result.directory}\nReport: {result.directory / 'report.html'}")
    return 0


def _show_comparison(comparison: Comparison) -> None:
    from survbind.study.summary import align

    for block in comparison.blocks:
        print(f"\n{block.title}\n{align([block.header, *block.rows])}")


def _show_run(result: Result) -> None:
    from survbind.study.summary import format_baselines, format_metrics

    if scored := result.record.get("scored"):
        unit = result.record["cohort"]["time_unit"]
        print(
            f"\nScored {scored['patients']} patients, {scored['events']} events. Time is in {unit}."
        )
    if result.metrics:
        print(f"\n{format_metrics(result.metrics)}")
    if result.baselines:
        print(f"\n{format_baselines(result.baselines)}")
    if result.predictions is not None and "notice" in result.predictions:
        print("\nThe reports are generated for research. They are not for diagnosis.")
