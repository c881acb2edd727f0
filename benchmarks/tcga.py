"""Cross-validation on two TCGA cohorts, in $SURVBIND_DATA/tcga-coadread and tcga-gbmlgg.

Every patient is trained on, and those with both a slide and a report are scored.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from importlib.resources import files
from pathlib import Path

CONFIGS = files("survbind.configs")
SIDE_TABLES = {"coadread": "tcga_rna.yaml", "gbmlgg": "tcga_mri.yaml"}


def interval(metric, style=".3f"):
    if metric is None:
        return ""
    return f"{metric['value']:{style}} ({metric['low']:{style}} to {metric['high']:{style}})"


def crossval(table, arguments):
    with tempfile.TemporaryDirectory() as out:
        command = [
            sys.executable,
            "-m",
            "survbind",
            "crossval",
            f"--config={CONFIGS / 'tcga.yaml'}",
        ]
        command += [f"--data.table={table}", "--data.score_with=[slide,report]", f"--out={out}"]
        start = time.perf_counter()
        subprocess.run([*command, *arguments, *sys.argv[1:]], check=True, capture_output=True)
        seconds = time.perf_counter() - start
        metrics, baselines, record = (
            json.loads((Path(out) / f"{name}.json").read_text())
            for name in ("metrics", "baselines", "run")
        )
    return [
        interval(metrics["c_index"]),
        interval(baselines.get("cox_clinical", {}).get("c_index_difference"), "+.3f"),
        interval(baselines["ridge_cox"]["c_index_difference"], "+.3f"),
        f"{metrics['observed_expected_1095']['value']:.2f}",
        str(sum(fold["network_weight"] > 0 for fold in record["folds"].values())),
        f"{seconds:.0f}",
    ]


def main():
    if "SURVBIND_DATA" not in os.environ:
        print("Skipped: SURVBIND_DATA is not set.")
        return
    print(
        "| Cohort | Run | C-index | Over clinical Cox | Over ridge Cox | O/E | Network | Seconds |"
    )
    print("|---" * 8 + "|")
    for cohort, side_table in SIDE_TABLES.items():
        table = Path(os.environ["SURVBIND_DATA"]) / f"tcga-{cohort}" / "patients.csv"
        runs = {
            "overall survival": [],
            "slide and report only": ["--data.use=[slide,report]"],
            "with the side table": [f"--config={CONFIGS / side_table}"],
            "PFI": ["--data.time=pfi_time", "--data.event=pfi_event"],
        }
        for name, arguments in runs.items():
            print(f"| {' | '.join([cohort, name, *crossval(table, arguments)])} |", flush=True)


if __name__ == "__main__":
    main()
