import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
import pytest
from helpers import portable_studies, save_table
from PIL import Image

from survbind import InputError
from survbind.data import ChestXrayDataModule


def load(table, **options):
    data = ChestXrayDataModule(save_table(table), **options)
    data.load()
    return data


@pytest.fixture
def table(chests):
    return portable_studies(chests)


def test_several_images_stay_with_their_patient_who_counts_once(table):
    data = load(pd.concat([table, table.assign(time=77)]))
    for split in [data.holdout(), *data.cross_validation()]:
        parts = [set(data.cohort.ids[rows]) for rows in (split.train, split.validation, split.test)]
        assert sum(map(len, parts)) == len(set.union(*parts)) == 41
    split = data.holdout()
    assert [len(split.train), len(split.validation), len(split.test)] == [56, 8, 18]
    np.testing.assert_array_equal(data.patients.time[:41], table.time.astype(float))
    assert np.isnan(data.patients.time[41:]).all()


@pytest.mark.parametrize(("no", "yes"), [(0, 1), ("", "1.0"), ("N", "Y")])
def test_the_index_study_can_be_named(table, no, yes):
    both = pd.concat([table.assign(baseline=no), table.assign(baseline=yes)])
    assert load(both, index="baseline").patients.has_outcome.tolist() == [False] * 41 + [True] * 41


@pytest.mark.parametrize(("mark", "cause"), [(1, "a second study"), (2, "not 1 or 0")])
def test_an_unclear_index_study_is_refused(table, mark, cause):
    both = pd.concat([table.assign(baseline=1), table.head(1).assign(baseline=mark)])
    with pytest.raises(InputError, match=f"row 43.*{cause}"):
        load(both, index="baseline")


def test_outcomes_that_do_not_count_are_named(table, caplog):
    load(table.assign(baseline=[0] * 3 + [1] * 38), index="baseline")
    assert "outcomes of 3 patients do not count" in caplog.text
    assert "another of their rows" not in caplog.text
    load(pd.concat([table.assign(event=0), table.head(4).assign(event=1)]))
    assert "4 patients count as having no event" in caplog.text


def test_a_first_row_with_no_input_does_not_lose_the_outcome(table):
    data = load(pd.concat([table.assign(image="", age="NA", time=77), table]), numeric=["age"])
    np.testing.assert_array_equal(data.patients.time, table.time.astype(float))


def test_one_row_a_patient_needs_no_index_column(table):
    assert load(table, index="baseline").patients.has_outcome.all()
    with pytest.raises(InputError, match="no column 'baseline'"):
        load(pd.concat([table, table]), index="baseline")


@pytest.mark.parametrize(
    ("impression", "kept"),
    [
        ("Scar.\nDictated by: Jo Roe\nElectronically signed by Al Doe, MD", "Scar."),
        ("Scar. This report was verified by Dr. Roe.", "Scar."),
        ("Pain was\nreported by the patient.", "Pain was reported by the patient."),
    ],
)
def test_a_sign_off_is_no_part_of_a_report(table, impression, kept):
    data = load(table.assign(impression=impression), findings=None)
    assert set(data.references) == set(data.patients.sections[:, -1]) == {kept}


def test_a_patient_in_two_splits_is_refused(table):
    again = table[table.split == "train"].head(1).assign(split="test")
    with pytest.raises(InputError, match=r"row 43.*differs from this patient's first row"):
        load(pd.concat([table, again]), split="split")


def test_the_three_forms_of_a_report_agree(table):
    apart = load(table).patients.sections
    whole = (
        "INDICATION: cough\n\nFINDINGS: " + table.findings + "\n\nIMPRESSION: " + table.impression
    )
    np.testing.assert_array_equal(
        load(table.assign(text=whole), report="text").patients.sections, apart
    )
    names = ["lungs", "pleura", "heart", "bones", "impression"]
    ready = table.assign(**dict(zip(names, apart.T, strict=True)))
    sections = dict(zip(names, names, strict=True))
    np.testing.assert_array_equal(load(ready, sections=sections).patients.sections, apart)


@pytest.mark.parametrize(("name", "message"), [("blank.png", "blank"), ("table.csv", "")])
def test_a_bad_image_names_its_row(table, name, message):
    Image.new("L", (64, 64)).save("blank.png")
    table.loc[3, "image"] = name
    with pytest.raises(InputError, match=f"row 5, column 'image'.*{message}"):
        load(table)


@pytest.mark.parametrize("column", ["event", "impression"])
def test_half_of_a_tasks_columns_is_a_mistake(table, column):
    with pytest.raises(InputError, match=f"no column '{column}'"):
        load(table.drop(columns=column))


def test_a_missing_box_file_is_an_error(table):
    with pytest.raises(InputError, match=r"lost\.csv"):
        load(table, boxes="lost.csv")


def test_a_misspelled_task_is_named(table, caplog):
    data = load(table, report="finding", time="days", event="died")
    assert not data.patients.has_report.any()
    assert "no column 'finding', so no study has a report. Did you mean 'findings'" in caplog.text
    assert "no column 'days', so no study has an outcome" in caplog.text


def test_a_folder_gives_its_images_as_an_archive_exports_them(table, caplog):
    Path("new").mkdir()
    shutil.copy(table.image[0], "new/a.png")
    image = pydicom.Dataset()
    image.set_pixel_data(np.asarray(Image.open(table.image[1])), "MONOCHROME2", 8)
    image.SOPClassUID = pydicom.uid.ComputedRadiographyImageStorage
    for name in ("IM0001", "DICOMDIR"):
        image.save_as(f"new/{name}", enforce_file_format=True)
    for name in ("._a.png", "README"):
        Path("new", name).write_text("no image")
    for source, names in (("new", ["IM0001", "a.png"]), ("new/IM0001", ["IM0001"])):
        data = ChestXrayDataModule(source)
        data.load(labelled=False)
        assert data.cohort.ids.tolist() == names
    assert "file: 2 in new, such as DICOMDIR" in caplog.text
