"""The time and peak memory of each command, as a process, on cohorts of three sizes.

The features are simulated, and `--data.memory_gb` just holds the second cohort, and not the third.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml
from timing import print_table

from survbind.synthetic import generate_cohort

MODALITIES = {
    "slide": {
        "class_path": "Features",
        "init_args": {"column": "slide", "side": "image", "hub": True},
    },
    "scan": {"class_path": "Features", "init_args": {"column": "scan", "side": "image"}},
    "clinical": {
        "class_path": "Columns",
        "init_args": {"numeric": ["age"], "categorical": ["sex"]},
    },
}
COMMANDS = {
    "--help": ["--help"],
    "check": ["check", "--config=study.yaml"],
    "fit, 10 epochs": ["fit", "--config=study.yaml", "--data.split=split", "--out=run"],
    "test": ["test", "--run=run"],
    "predict": ["predict", "--run=run"],
    "explain, 10 patients": [
        "explain",
        "--run=run",
        f"--patients={[f'P{n:05d}' for n in range(11, 21)]}",
    ],
    "evaluate": ["evaluate", "run/predictions.csv"],
}
# A child's peak starts at its parent's size, so a small process starts each command.
LAUNCHER = """import os, subprocess, sys
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(usage.ru_maxrss * 1024 / 1e9)
sys.exit(bool(status))"""


def measure(arguments, folder):
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-S", "-c", LAUNCHER, sys.executable, "-m", "survbind", *arguments],
        cwd=folder,
        env=os.environ | {"WANDB_MODE": "offline"},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(done.stderr)
    return [time.perf_counter() - start, float(done.stdout)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, nargs="+", default=[500, 2000, 5000])
    parser.add_argument("--tiles", type=int, default=500)
    parser.add_argument("--memory_gb", type=float, default=4.0)
    options = parser.parse_args()
    data = {"table": "patients.csv", "modalities": MODALITIES, "memory_gb": options.memory_gb}
    study = {"data": data, "model": {"patience": None}, "trainer": {"max_epochs": 10}}
    header, rows = ["Command"], {name: [name] for name in COMMANDS}
    for patients in options.patients:
        with tempfile.TemporaryDirectory() as folder:
            generate_cohort(folder, patients, tiles=options.tiles, width=512)
            size = sum(file.stat().st_size for file in Path(folder).rglob("*.npy")) / 1e9
            Path(folder, "study.yaml").write_text(yaml.safe_dump(study))
            header += [f"Seconds, {patients:,} patients ({size:.1f} GB)", "Peak GB"]
            for name, arguments in COMMANDS.items():
                rows[name] += measure(arguments, folder)
    print_table(header, rows.values())


if __name__ == "__main__":
    main()
