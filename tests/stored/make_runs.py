"""Wrote `v1/runs.tar.xz` under release 0.1.0: whole runs of simulated patients, and their results.

python tests/stored/make_runs.py ARCHIVE
"""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import survbind

COLUMNS = {"numeric": ["age"], "categorical": ["stage"]}
TRAINING = {"trainer": {"accelerator": "cpu", "max_epochs": 3}, "wandb": {"mode": "disabled"}}


def of_class(name, **arguments):
    return {"class_path": f"survbind.{name}", "init_args": arguments}


def write_cohort():
    random = np.random.default_rng(0)
    age, marker = random.normal(60, 10, 90).round(1), random.normal(size=90).round(2)
    stage = np.append(random.choice(["I", "II"], 88), ["IV", "IV"])
    death = random.exponential(900 / np.exp(marker + (age - 60) / 20))
    table = {"patient_id": [f"P{n}" for n in random.permutation(90)], "image": ""}
    table |= {"time": np.ceil(np.minimum(death, 1500)), "event": (death < 1500).astype(int)}
    table |= {"age": age, "stage": stage, "marker": marker}
    pd.DataFrame(table).to_csv("cohort.csv", index=False)


def keep_run(name, command, data, model):
    run = command({"data": data, "model": model}, TRAINING, out=name).directory
    for applied in (survbind.test, survbind.validate, survbind.predict):
        result = applied(run, out=f"../{name}-{applied.__name__}")
        result.predictions.to_csv(f"{name}-{applied.__name__}.csv", index=False)
    config = run / "config.yaml"
    config.write_text(config.read_text().replace(f"{Path.cwd()}/", ""))
    for file in [run / "report.html", *run.glob("figures/*"), *run.glob("checkpoints/fold*")]:
        file.unlink()


if __name__ == "__main__":
    archive = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "kept").mkdir()
        with contextlib.chdir(Path(scratch, "kept")):
            write_cohort()
            modalities = {
                "clinical": of_class("data.Columns", **COLUMNS),
                "labs": of_class("data.Columns", numeric=["marker"]),
            }
            cohort = of_class(
                "data.CohortDataModule", table="cohort.csv", modalities=modalities, folds=3
            )
            sizes = {"width": 2, "instance_width": 2, "modality_attention": 2}
            model = of_class("models.SurvBind", architecture=sizes, linear=False)
            keep_run("crossval", survbind.crossval, cohort, model)
            keep_run("fit", survbind.fit, cohort, of_class("models.SurvBind", architecture=sizes))
            chests = of_class(
                "data.ChestXrayDataModule", table="cohort.csv", use=["clinical"], **COLUMNS
            )
            model = of_class("models.MRANet", survival={"width": 2, "heads": 1})
            keep_run("chest", survbind.fit, chests, model)
            shutil.make_archive(archive, "xztar", ".", owner="root", group="root")
