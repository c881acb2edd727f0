import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import config_for, of_class, portable_table, save_table

import survbind
from survbind import InputError


@pytest.fixture
def table(cohort):
    return portable_table(cohort)


def study(table, numeric=("age",), categorical=("sex",), **data):
    """Its text encoder does not exist, so any attempt to encode would be a problem."""
    config = config_for(save_table(table), "no/such-model")
    settings = config["data"]["init_args"]
    clinical = of_class("data.Columns", numeric=list(numeric), categorical=list(categorical))
    settings["modalities"]["clinical"] = clinical
    settings |= data
    return config


def test_a_sound_cohort_has_counts_and_nothing_else(table):
    findings = survbind.check(study(table))
    assert (findings.problems, findings.warnings) == ([], [])
    assert findings.counts["events"] == (table.event == "1").sum()
    for name in ("slide", "scan", "report", "notes"):
        assert findings.counts["modalities"][name] == (table[name] != "").sum()
    assert str(findings).startswith("151 patients")
    assert [path.name for path in Path().iterdir()] == ["table.csv"]


def test_every_problem_is_listed_once(table):
    np.save("nan.npy", np.full((2, 12), np.nan))
    np.save("wide.npy", np.ones((2, 99)))
    Path("cut.h5").write_bytes(b"cut")
    Path("cut.pdf").write_bytes(b"%PDF-1.4")
    faults = [
        ("patient_id", "P00099", "duplicate"),
        ("time", "-3", "negative"),
        ("time", "soon", "not a finite number"),
        ("time", "", "gives no time"),
        ("event", "2", "is not 1"),
        ("age", "sixty", "not a finite number"),
        ("split", "tset", "not train, val or test"),
        ("slide", "lost.npy", "does not exist"),
        ("slide", "nan.npy", "NaN"),
        ("slide", "cut.h5", "cannot be read"),
        ("slide", "wide.npy", "width 99"),
        ("report", "lost.txt", "does not exist"),
        ("report", "cut.pdf", "damaged"),
    ]
    for row, (column, cell, _) in enumerate(faults, start=100):
        table.loc[row, column] = cell
    config = study(table.drop(columns="scan"), ["age", "bmi"], split="split", subgroups=["site"])
    found = survbind.check(config).problems
    expected = [(f"row {n}, column '{c}'", cause) for n, (c, _, cause) in enumerate(faults, 102)]
    expected += [("no column", f"'{column}'") for column in ("scan", "bmi", "site")]
    for place, cause in expected:
        assert sum(place in problem and cause in problem for problem in found) == 1, (place, found)
    assert len(found) == len(expected), "\n".join(found)


def test_every_missing_file_is_named(table):
    table.loc[:29, "slide"] = [f"lost{row}.npy" for row in range(30)]
    [problem] = survbind.check(study(table)).problems
    assert all(f"lost{row}.npy" in problem for row in range(30))


def test_raw_files_are_opened_and_not_encoded(table):
    Path("cut.svs").write_bytes(b"II*\0")
    Path("cut.nii.gz").write_bytes(b"cut")
    config = study(table.assign(slide=["cut.svs"] + [""] * 150, scan=["cut.nii.gz"] + [""] * 150))
    config["data"]["init_args"]["modalities"] |= {
        "slide": of_class("data.Slides", column="slide"),
        "scan": of_class("data.Volumes", column="scan"),
    }
    slide, scan = sorted(survbind.check(config).problems, reverse=True)
    assert "cut.svs" in slide and "cut.nii.gz" in scan


def test_an_unreadable_table_and_a_cohort_with_no_events(table):
    assert "does not exist" in str(survbind.check(config_for("lost.csv")))
    assert "0 events" in survbind.check(study(table.assign(event=0))).problems[0]


@pytest.mark.parametrize("copied", [False, True])
def test_one_file_under_two_patients_stops_a_run(table, copied):
    first, second = table.index[table.slide != ""][:2]
    original = table.slide[first]
    table.loc[second, "slide"] = shutil.copy(original, "copy.npy") if copied else original
    [problem] = survbind.check(study(table)).problems
    assert table.patient_id[first] in problem and table.patient_id[second] in problem
    with pytest.raises(InputError, match="One file under two patients"):
        survbind.crossval(study(table))
    allowed = survbind.check(study(table, allow_shared_files=True))
    assert (len(allowed.problems), len(allowed.warnings)) == (0, 1)


def test_short_reports_and_empty_slides_may_be_alike(table):
    Path("normal.txt").write_text("Normal")
    np.save("empty.npy", np.empty((0, 12)))
    table.loc[:3, ["report", "notes", "slide"]] = ["normal.txt", "Well", "empty.npy"]
    table.loc[5:6, "notes"] = "A long history. " * 20
    findings = survbind.check(study(table))
    assert not findings.problems
    assert [w for w in findings.warnings if "same long text: P00006, P00007." in w]


def test_copies_of_the_outcome_stop_a_run_and_near_copies_are_flagged(table):
    time, died = table.time.astype(float), table.event == "1"
    noise = np.random.default_rng(0).standard_normal(len(table))
    table = table.assign(
        a=time / 30.4,
        b=np.where(died, "x", "y"),
        c=time.where(died),
        d=time * (1 + noise / 10),
        e=died + noise / 5,
        days_to_recurrence=noise,
    )
    config = study(table, ["age", "a", "c", "d", "e", "days_to_recurrence"], ["sex", "b"])
    findings = survbind.check(config)
    assert [problem.split("'")[1] for problem in findings.problems] == ["a", "c", "b"]
    assert [w.split("'")[1] for w in findings.warnings] == ["d", "e", "days_to_recurrence", "c"]
    with pytest.raises(InputError, match="copy of the outcome's time"):
        survbind.fit(config)


def test_missingness_that_predicts_the_event(table):
    table.loc[table.event == "1", "scan"] = ""
    [warning] = survbind.check(study(table)).warnings
    assert f"of the {(table.scan == '').sum()} patients who lack modality 'scan'" in warning


def test_ids_that_may_be_one_patient(table):
    table.loc[1, "patient_id"] = "p00001"
    assert "P00001 and p00001" in survbind.check(study(table)).warnings[0]


def test_another_endpoint_in_a_whole_side_table_is_refused(table):
    names = ["OS9", "TTR", "response to hypoxia", "PFI", "DSS.time", "survival_months_dss"]
    values = np.random.default_rng(0).normal(size=(len(names), len(table)))
    save_table(table[["patient_id"]].assign(**dict(zip(names, values, strict=True))), "rna.csv")
    config = study(table)
    config["data"]["init_args"]["modalities"]["rna"] = of_class("data.Columns", table="rna.csv")
    assert [found.split("'")[1] for found in survbind.check(config).problems] == names[3:]


def test_a_run_warns_of_inputs_named_like_outcomes(table, caplog):
    table = table.rename(columns={"sex": "tumor_status"})
    config = study(table, categorical=["tumor_status"], use=["clinical"])
    survbind.fit(config, overrides={"trainer.max_epochs": 1})
    assert "named like an outcome" in caplog.text
