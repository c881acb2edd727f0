from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from bs4 import BeautifulSoup

ROOT = Path(__file__).parent.parent
CONFIGS = ROOT / "lightning_configs"


def of_class(name, **arguments):
    return {"class_path": f"survbind.{name}", "init_args": arguments}


def config_for(table, encoder=None, features="features", epochs=2):
    """A config for a simulated cohort. With no encoder, it has no text."""
    modalities = {
        "slide": of_class("data.Features", column="slide", side="image", hub=True),
        "scan": of_class("data.Features", column="scan", side="image"),
        "clinical": of_class("data.Columns", numeric=["age"], categorical=["sex", "stage"]),
    }
    for name in ("report", "notes") if encoder else ():
        text = of_class("encoders.TransformersText", model=str(encoder))
        modalities[name] = of_class(
            "data.Text", column=name, encoder=text, side="text", hub=name == "report"
        )
    data = {"table": str(table), "features": str(features), "folds": 3, "horizons": [365, 900]}
    return {
        "data": of_class("data.CohortDataModule", modalities=modalities, **data),
        "trainer": {"max_epochs": epochs, "accelerator": "cpu"},
    }


def save_yaml(tree, name="study.yaml"):
    Path(name).write_text(yaml.safe_dump(tree, sort_keys=False))
    return name


def portable_table(cohort):
    """The cohort's table with absolute paths, so that an edited copy can be saved anywhere."""
    table = pd.read_csv(cohort.table, dtype=str, keep_default_na=False)
    for column in ("slide", "scan", "report"):
        table[column] = [cell and str(cohort.table.parent / cell) for cell in table[column]]
    return table


def portable_studies(chests):
    table = pd.read_csv(chests.table, dtype=str, keep_default_na=False)
    return table.assign(image=[str(chests.table.parent / cell) for cell in table["image"]])


def save_table(table, name="table.csv"):
    table.to_csv(name, index=False)
    return name


def numbers(predictions):
    """What was predicted, by patient."""
    return predictions.set_index("patient_id").filter(regex="^(risk$|survival_|attention_)")


def tied_outcomes(count, seed=0):
    """Times and risks with many ties, and a survival curve that follows the risk."""
    random = np.random.default_rng(seed)
    risk = random.standard_normal(count).round(1)
    death = np.ceil(12 * random.exponential(size=count) / np.exp(risk))
    follow_up = random.integers(1, 30, count)
    table = pd.DataFrame({"time": np.minimum(death, follow_up), "event": death <= follow_up})
    survival = {f"survival_{t}": np.exp(-t / 12 * np.exp(0.8 * risk)) for t in (3, 8, 15)}
    return table.assign(risk=risk, **survival)


def columns_config(table, horizons=(365,), **modalities):
    """A config of table columns alone. Each modality is given as the arguments of `Columns`."""
    modalities = {name: of_class("data.Columns", **own) for name, own in modalities.items()}
    data = {"table": str(table), "modalities": modalities, "horizons": list(horizons)}
    return {"data": data, "trainer": {"accelerator": "cpu"}}


def simulated_table(count=300, seed=0):
    """Survival that depends on `ldh` and `stage`, and on neither `age` nor `sex`."""
    random = np.random.default_rng(seed)
    ldh, stage = random.standard_normal(count), random.integers(3, size=count)
    death = random.exponential(1500 / np.exp(ldh + 0.4 * stage))
    end = random.uniform(600, 2500, count)
    columns = {
        "patient_id": [f"S{seed}-{row:04}" for row in range(count)],
        "time": np.ceil(np.minimum(death, end)),
        "event": (death <= end).astype(int),
        "age": random.normal(60, 10, count).round(1),
        "sex": random.choice(["F", "M"], count),
        "stage": np.array(["I", "II", "III"], object)[stage],
        "ldh": (250 + 40 * ldh).round(),
        "crp": random.gamma(2, 20, count).round(1),
    }
    return pd.DataFrame(columns)


def verdict(run):
    """The text of the verdict on a run's page."""
    page = BeautifulSoup((run.directory / "report.html").read_text("utf-8"), "html.parser")
    return " ".join(page.find(id="verdict").get_text().split())
