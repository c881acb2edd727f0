"""A trained model, applied to tables that are written otherwise, and from other places."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import config_for, numbers, portable_table, save_table

import survbind
from survbind import InputError
from survbind.data.patients import Records
from survbind.data.screening import describe_columns
from survbind.io.durations import read_durations
from survbind.io.numbers import gap_codes
from survbind.io.tables import table_from


@pytest.fixture
def new(cohort):
    table = pd.read_csv(cohort.table)[["patient_id", "age", "sex", "stage"]].dropna()[:20]
    return table.assign(patient_id="new " + table.patient_id)


@pytest.mark.parametrize(
    ("column", "change", "message"),
    [
        ("age", lambda age: age * 12, "outside the training table's range"),
        ("sex", lambda sex: sex.str[0], "nor did any other value"),
    ],
)
def test_other_units_or_codes_are_refused(fit_run, new, caplog, column, change, message):
    survbind.predict(fit_run, save_table(new), out="as trained")
    assert f"column '{column}':" not in caplog.text
    new[column] = change(new[column])
    with pytest.raises(InputError, match=f"row 2, column '{column}'.*{message}"):
        survbind.predict(fit_run, save_table(new), out="all")
    # One patient may just be unusual, but an unknown category cannot be scored unasked.
    allowed = {"data.allow_missing": ["sex"]} if column == "sex" else {}
    survbind.predict(fit_run, save_table(new[:1]), "one", allowed)
    assert f"row 2, column '{column}':" in caplog.text


def test_a_stored_range_is_no_patients_value():
    columns = [[1, *range(31, 60, 2), 940], [-0.37] * 8 + [2.6] * 9, [7] * 14 + [1] * 3]
    values = np.array([*columns, [3] * 4 + [np.nan] * 13], np.float32).T
    schema = describe_columns(Records(values, np.empty((17, 0), int), np.ones(17, bool)))
    assert schema["ranges"] == [[30, 60], [-0.4, 3], [7, 7], []]


@pytest.mark.parametrize(
    ("usual", "odd", "coded"),
    [
        ((18, 40), [-999], True),
        ((0, 900), [-99], True),
        ((0, 4), [9, 9, 9], True),
        ((18, 40), [888, 888, 888, 999, 999, 999], True),
        ((18, 40), [99], False),
        ((30, 90), [99, 99, 99], False),
        ((-900, -300), [-999], False),
    ],
)
def test_codes_for_a_missing_number_are_told_from_numbers(usual, odd, coded):
    values = np.append(np.linspace(*usual, 20), odd)
    assert gap_codes(values).tolist() == [False] * 20 + [coded] * len(odd)


def test_codes_for_a_missing_number_are_refused(cohort):
    table = portable_table(cohort)
    table.loc[:2, ["age", "time"]] = "-999", "99999"
    found = survbind.check(config_for(save_table(table))).problems
    for column in ("age", "time"):
        assert any(f"'{column}'" in own and "code for a missing value" in own for own in found)


def test_nine_days_is_no_code_for_a_missing_time():
    table = table_from(pd.DataFrame({"scanned": [2] * 12 + [9] * 3}))
    assert read_durations(table, "scanned", "days").sum() == 51


def test_one_new_patients_code_for_a_missing_number_is_refused(fit_run, new):
    with pytest.raises(InputError, match=r"column 'age'.*code for a missing value"):
        survbind.predict(fit_run, save_table(new[:1].assign(age=-999)))


def test_leave_one_out_is_refused_so_ids_never_name_folds(cohort):
    with pytest.raises(InputError, match="151 folds leave patients alone"):
        survbind.crossval(config_for(cohort.table), overrides={"data.fold": "patient_id"})


def test_validating_a_cross_validation_counts_each_patient_once(crossval_run):
    inner = survbind.validate(crossval_run, out="inner").predictions
    assert inner.patient_id.tolist() == crossval_run.predictions.patient_id.tolist()
    assert (inner.fold != crossval_run.predictions.fold).all()


def test_explaining_one_patient_reads_nobody_elses_files(fit_run, cohort):
    table = portable_table(cohort)
    table.loc[1:, "slide"] = "absent.npy"
    folder = survbind.explain(fit_run, save_table(table), "why", patients=table.patient_id[0])
    expected = numbers(survbind.predict(fit_run, out="all").predictions).risk[table.patient_id[0]]
    assert pd.read_csv(folder / "explanations.csv").risk.tolist() == pytest.approx([expected])


def test_a_relative_encoder_is_found_from_another_directory(cohort, bert, new):
    shutil.copytree(bert, "encoders/bert")
    run = survbind.fit(config_for(cohort.table, "encoders/bert", epochs=1), out=Path("run"))
    Path("elsewhere").mkdir()
    os.chdir("elsewhere")
    table, horizons = save_table(new.assign(notes="No change.")), np.array([100, 200])
    found = survbind.predict(".." / run.directory, table, overrides={"data.horizons": horizons})
    assert found.record["cohort"]["modalities"]["notes"] == len(new)
    assert "survival_200" in found.predictions


def test_a_dataframe_is_asked_to_be_saved(fit_run, new):
    with pytest.raises(InputError, match="Save the DataFrame"):
        survbind.predict(fit_run, new)
