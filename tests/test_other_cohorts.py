from pathlib import Path

import pandas as pd
from helpers import config_for, of_class, portable_table, save_table

import survbind
from survbind.study.config import Config


def test_another_cohort_never_gets_the_training_cohorts_files(cohort):
    table, archive = portable_table(cohort).drop(columns=["slide"]), cohort.table.parent
    Path("elsewhere").mkdir()
    side = Path(save_table(table[["patient_id", "age"]], "elsewhere/rna.csv")).resolve()
    config = config_for(save_table(table), epochs=1)
    config["data"]["init_args"]["files"] = {"slide": f"{archive}/slides/{{id}}.npy"}
    config["data"]["init_args"]["modalities"]["rna"] = of_class("data.Columns", table=str(side))
    survbind.fit(config, out="run")
    assert str(archive.parent) not in Path("run/model/model.json").read_text()

    Path("other").mkdir()
    new = pd.DataFrame({"patient_id": table.patient_id[:9], "age": 60, "sex": "male", "stage": "I"})
    for name, has in (("beside.csv", True), ("other/new.csv", False)):
        counts = survbind.predict("run", save_table(new, name)).record["cohort"]["modalities"]
        assert bool(counts["slide"]) == bool(counts["rna"]) == has


def test_naming_another_model_gives_its_own_defaults():
    by_option = Config.parse("fit", ["--model", "survbind.models.MMD"])
    by_file = Config.parse("fit", layers=[{"model": {"class_path": "survbind.models.MMD"}}])
    assert by_option.tree()["model"] == by_file.tree()["model"]
