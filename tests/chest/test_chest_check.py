"""`check`, `init` and time zero, for a table of studies."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import of_class, portable_studies, save_table
from PIL import Image

import survbind
from survbind.data import ChestXrayDataModule
from survbind.study.starting import init


@pytest.fixture
def table(chests):
    return portable_studies(chests)


def test_every_problem_of_a_table_of_studies_is_listed(table):
    Image.new("L", (64, 64)).save("blank.png")
    Path("cut.png").write_bytes(b"cut")
    table.loc[:3, "image"] = ["blank.png", "cut.png", "lost.png", table.image[9]]
    table.loc[4, ["age", "findings"]] = ["old", "Clear. " * 10_000]
    again = table[table.split == "train"].tail(1).assign(split="test")
    data = {"table": save_table(pd.concat([table, again])), "split": "split", "boxes": "lost.csv"}
    findings = survbind.check(
        {
            "data": of_class("data.ChestXrayDataModule", numeric=["age"], **data),
            "model": of_class("models.MRANet"),
        }
    )
    causes = ["two splits", "'old'", "lost.png", "is blank", "cut.png", "two patients", "lost.csv"]
    for problem, cause in zip(findings.problems, [*causes, "50,000 characters"], strict=True):
        assert cause in problem
    assert (findings.counts["patients"], findings.counts["modalities"]["image"]) == (41, 39)


def test_a_late_study_is_left_out_and_an_earlier_one_carries_the_outcome(table):
    both = pd.concat([table.assign(day=9), table.assign(day=2)])
    data = ChestXrayDataModule(save_table(both), acquired={"image": "day"}, landmark=5)
    data.load()
    followed = table[table.time.astype(float) > 5]
    assert 0 < len(followed) < 41 and data.late == {"image": 41}
    assert set(data.cohort.table.raw("day")) == {"2"}
    np.testing.assert_array_equal(data.patients.time, followed.time.astype(float) - 5)


@pytest.mark.parametrize("reads_reports", [False, True])
def test_reports_are_kept_from_prediction_unless_a_model_reads_them(chests, reads_reports):
    data = ChestXrayDataModule(chests.table)
    data.reads_reports = reads_reports
    data.load(labelled=False)
    assert data.patients.has_report.any() == reads_reports


def test_init_from_a_table_of_studies(chests):
    findings = survbind.check(init("mranet", "study", chests.table))
    assert not findings.problems
    assert findings.counts["modalities"] == {"image": 41, "clinical": 41}
    assert findings.counts["labels"]["boxes"] and findings.counts["labels"]["reports"]


def test_init_gives_each_image_of_a_folder_its_own_study(table):
    Path("films").mkdir()
    for id_, image in zip(table.patient_id, table.image, strict=True):
        shutil.copy(image, f"films/{id_}_pa.png")
    shutil.copy(table.image[0], f"films/{table.patient_id[0]}_ap.png")
    config = init("mranet", "study", save_table(table.drop(columns="image")), {"image": "films"})
    findings = survbind.check(config)
    assert not findings.problems
    assert (findings.counts["rows"], findings.counts["labels"]["outcomes"]) == (42, 41)
