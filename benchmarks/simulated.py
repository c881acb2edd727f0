"""The default and the paper's recipe against a known truth, and what each part adds.

Each model is fitted to simulated patients with four modalities, and scored on 1,000 more.
"""

import argparse
import logging
import tempfile
import warnings
from importlib.resources import files
from pathlib import Path

import lightning  # noqa: F401  (importing it resets its log level)
import numpy as np
import pandas as pd

import survbind
from survbind.study.layers import read_layer
from survbind.synthetic import generate_cohort

CONFIGS = Path(str(files("survbind.configs")))
TESTED, HORIZON = 1000, 1095
RECIPES = {
    "default": {},
    "network alone": {"model": {"linear": False}},
    "paper": {
        "model": read_layer(CONFIGS / "survbind_paper.yaml")["model"],
        "data": {"batch_size": 8},
        "trainer": {"max_epochs": 20},
    },
}
PARTS = {"whole": None, "alignment": "alignment", "disambiguation": "disambiguation"}


def measure(folder, signal, seed, patients):
    truth = generate_cohort(folder / "cohort", patients + TESTED, seed, signal)
    table = pd.read_csv(truth.table).assign(split=["train"] * patients + ["test"] * TESTED)
    table.to_csv(truth.table, index=False)
    true_survival = pd.Series(truth.survival(HORIZON), table["patient_id"])
    options = {
        "data.table": truth.table,
        "data.features": folder / "features",
        "data.split": "split",
        "data.horizons": [HORIZON],
        "wandb.mode": "disabled",
        "overwrite": True,
    }
    for recipe, layer in RECIPES.items():
        for part, weight in PARTS.items():
            off = {"model": {"objective": {weight: 0}}} if weight else {}
            run = survbind.fit(
                CONFIGS / "survbind_small.yaml", layer, off, out=folder / "run", overrides=options
            )
            survival = run.predictions.set_index("patient_id")[f"survival_{HORIZON}"]
            yield {
                "signal": signal,
                "recipe": recipe,
                "seed": seed,
                "part": part,
                "c_index": run.metrics["c_index"]["value"],
                "over_ridge": run.baselines["ridge_cox"]["c_index_difference"]["value"],
                "survival_bias": (survival - true_survival).mean(),
            }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, default=400)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    for name in ("lightning.pytorch", "survbind"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.simplefilter("ignore")

    with tempfile.TemporaryDirectory() as folder:
        runs = pd.DataFrame(
            row
            for signal in ("linear", "focal")
            for seed in range(1, options.seeds + 1)
            for row in measure(Path(folder), signal, seed, options.patients)
        )
    runs = runs.set_index(["part", "signal", "recipe", "seed"]).sort_index()
    summary = runs.loc["whole"].groupby(["signal", "recipe"]).mean().round(3)
    for part in ("alignment", "disambiguation"):
        added = (runs.loc["whole"] - runs.loc[part])["c_index"].groupby(["signal", "recipe"])
        summary[f"{part} adds"] = added.apply(
            lambda gains: f"{np.mean(gains):+.3f} ({min(gains):+.3f} to {max(gains):+.3f})"
        )
    print(summary.to_string())


if __name__ == "__main__":
    main()
