"""What a column's cells mean, and that new patients are never quietly scored on less."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import columns_config, numbers, save_table, save_yaml, simulated_table, verdict

import survbind
from survbind import InputError
from survbind.cli.main import main

CLINICAL, LABS = {"numeric": ["age"], "categorical": ["sex", "stage"]}, {"numeric": ["ldh", "crp"]}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Trained with the labs in a side table, and with four patients of stage IV."""
    folder, table = tmp_path_factory.mktemp("columns"), simulated_table(500)
    table.loc[:3, ["stage", "time", "event"]] = ["IV", 40, 1]
    save_table(table[["patient_id", "ldh", "crp"]], folder / "labs.csv")
    main_table = save_table(table.drop(columns=["ldh", "crp"]), folder / "patients.csv")
    config = columns_config(main_table, clinical=CLINICAL, labs=LABS | {"table": "labs.csv"})
    return survbind.crossval(config, out=folder / "run")


@pytest.fixture
def new():
    return simulated_table(60, seed=1)


def predicted(run, table, name="table.csv", **options):
    options = {f"data.{key}": value for key, value in options.items()}
    return numbers(survbind.predict(run, save_table(table, name), overrides=options).predictions)


def test_the_clinical_baseline_is_the_modality_of_that_name(run):
    clinical = run.baselines["cox_clinical"]
    assert clinical["c_index"]["value"] < 0.62 and clinical["c_index_difference"]["low"] > 0.1
    assert "It adds to the clinical columns. Cox on age, sex, stage has" in verdict(run)


def test_columns_are_used_wherever_they_are(run, new):
    one_sheet = predicted(run, new)
    assert one_sheet.attention_labs.min() > 0
    beside_the_training_labs = run.directory.parent / "new.csv"
    pd.testing.assert_frame_equal(predicted(run, new, beside_the_training_labs), one_sheet)
    for apart in (["ldh", "crp"], ["crp"]):
        save_table(new[["patient_id", *apart]], "labs.csv")
        pd.testing.assert_frame_equal(predicted(run, new.drop(columns=apart)), one_sheet)
        pd.testing.assert_frame_equal(predicted(run, new), one_sheet)
    with pytest.raises(InputError, match=r"column 'crp'.*differs from this patient's value"):
        predicted(run, new.assign(crp=new.crp + 1))


@pytest.mark.parametrize("column", ["ldh", "stage"])
def test_an_empty_column_is_refused_like_an_absent_one(run, new, column):
    tables = [new.drop(columns=column), *(new.assign(**{column: gap}) for gap in ("", "Unknown"))]
    allowed = []
    for table in tables:
        with pytest.raises(InputError, match=rf"'{column}'.*allow_missing '\[{column}\]'"):
            predicted(run, table)
        allowed.append(predicted(run, table, allow_missing=[column]))
    assert allowed[0].equals(allowed[1]) and allowed[0].equals(allowed[2])
    tested = survbind.test(run, "table.csv", overrides={"data.allow_missing": [column]})
    assert f"No patient has a value for '{column}'" in verdict(tested)
    with pytest.raises(InputError, match="names 'lhd', which is no input"):
        predicted(run, new, allow_missing=["lhd"])


def test_one_patients_gap_and_an_absent_modality_are_in_the_verdict(run, new):
    assert "'ldh'" in verdict(survbind.predict(run, save_table(new[:1].assign(ldh=""))))
    for table in (new.assign(ldh="", crp=""), new.drop(columns=["ldh", "crp"])):
        assert "scored without 'labs'" in verdict(survbind.test(run, save_table(table)))


def test_a_rare_category_is_never_scored_as_average_unasked(run, new):
    assert "Some categories of 'stage'" in verdict(run)
    stages = (
        new[:1].drop(columns="stage").merge(pd.Series(["III", "IV"], name="stage"), how="cross")
    )
    stages["patient_id"] = ["a", "b"]
    with pytest.raises(InputError, match="row 3, column 'stage': 'IV' is a category"):
        predicted(run, stages)
    merged = predicted(run, stages, **{"modalities.clinical.codes": {"stage": {"IV": "III"}}})
    assert merged.risk["a"] == pytest.approx(merged.risk["b"])


def test_rare_categories_share_a_weight_where_they_have_five_patients(new):
    table = simulated_table()
    table.loc[:11, "stage"] = [f"rare {row}" for row in range(12)]
    table.loc[:11, ["time", "event"]] = [20, 1]
    run = survbind.fit(columns_config(save_table(table), clinical={"categorical": ["stage"]}))
    result = survbind.predict(run, save_table(new[:2].assign(stage=["III", "rare 99"]), "new.csv"))
    common, rare = result.predictions.survival_365
    assert rare < common - 0.2 and "no weight of its own" in verdict(result)


def test_none_in_a_count_is_refused_until_it_is_declared():
    table = simulated_table(800)
    nodes = np.maximum((table.ldh - 250) // 10, 0).astype(int)

    def fitted(cells, **codes):
        columns = {"numeric": ["nodes"], "codes": {"nodes": codes} if codes else None}
        run = survbind.fit(columns_config(save_table(table.assign(nodes=cells)), clinical=columns))
        return numbers(survbind.predict(run).predictions)

    with pytest.raises(InputError, match=r"'None' could mean zero.*codes"):
        fitted(nodes.replace(0, "None"))
    assert fitted(nodes.replace(0, "None"), none=0).equals(fitted(nodes))
    assert fitted(nodes.replace(0, ""), **{"": 0}).equals(fitted(nodes))
    assert fitted(nodes.replace(0, "none"), none=None).equals(fitted(nodes.replace(0, "")))


def test_codes_are_read_as_people_write_them_in_yaml():
    table = simulated_table(100)
    treated = np.resize(["yes", "No", "", "9"], 100)
    save_table(table.assign(treated=treated, dose=np.resize([20, 99, 30, 25, 35], 100)))
    config = columns_config("table.csv", c={"numeric": ["dose"], "categorical": ["treated"]})
    Path("codes.yaml").write_text(
        "data: {modalities: {c: {codes: {dose: {99: null}, "
        "treated: {no: untreated, '': untreated, 9: null}}}}}"
    )
    assert main(["fit", "-c", save_yaml(config), "-c", "codes.yaml", "--out=coded"]) == 0
    plain = np.resize(["yes", "untreated", "untreated", ""], 100)
    coded = numbers(survbind.predict("coded").predictions)
    save_table(table.assign(treated=plain, dose=np.resize([20, "", 30, 25, 35], 100)))
    assert coded.equals(numbers(survbind.predict(survbind.fit(config)).predictions))


def test_a_declared_blank_is_not_given_to_patients_whom_a_side_table_lacks():
    table = simulated_table(100)
    save_table(
        table[["patient_id", "crp"]].assign(crp=table.crp.mask(table.index < 20))[:70], "s.csv"
    )
    labs = {"table": "s.csv", "codes": {"crp": {"": 0}}}
    findings = survbind.check(columns_config(save_table(table), clinical=CLINICAL, labs=labs))
    assert findings.counts["modalities"] == {"clinical": 100, "labs": 70}


@pytest.mark.parametrize(
    ("codes", "message"),
    [
        ({"stag": {"IV": "III"}}, "Did you mean 'stage'"),
        ({"stage": {"": "unknown"}}, "would be read as a gap"),
        ({"stage": {"": False}}, "in quotes"),
        ({"stage": {"IV:III": None}}, "needs a space"),
    ],
)
def test_codes_that_would_be_misread_are_refused(new, codes, message):
    with pytest.raises(InputError, match=message):
        survbind.fit(columns_config(save_table(new), clinical=CLINICAL | {"codes": codes}))


def test_another_unit_within_the_range_is_in_the_verdict(run, new):
    tested = survbind.test(run, save_table(new.assign(crp=new.crp / 10)))
    assert "Values of 'crp' are over 5 times" in verdict(tested)
    assert "table.csv" not in (tested.directory / "report.html").read_text()


@pytest.mark.parametrize("factor", [1 / 30.4, 1 / 7, 7])
def test_times_in_another_unit_are_refused(run, factor):
    new = simulated_table(200, seed=1)
    save_table(new.assign(time=new.time * factor))
    with pytest.raises(InputError, match="'time' seems not to be in days"):
        survbind.test(run, "table.csv")
    insisted = survbind.test(run, "table.csv", overrides={"data.time_unit": "days"})
    assert "could not be checked" in verdict(insisted) or "miscalibration" in verdict(insisted)


def test_short_follow_up_is_not_taken_for_another_unit(run):
    new = simulated_table(400, seed=1)
    young = new.assign(time=new.time.clip(upper=200), event=new.event * (new.time <= 200))
    assert "at 365 days could not be checked" in verdict(survbind.test(run, save_table(young)))


def test_with_no_id_column_the_row_number_is_the_id(new):
    config = columns_config(save_table(simulated_table().drop(columns="patient_id")), labs=LABS)
    run = survbind.crossval(config, overrides={"data.id": None})
    assert run.predictions.patient_id.tolist() == [str(row + 1) for row in range(300)]
    tested = survbind.test(run, save_table(new.drop(columns="patient_id"), "new.csv"))
    assert len(tested.predictions) == 60 and "in training" not in verdict(tested)
    with pytest.raises(InputError, match="side table is joined by id"):
        survbind.fit(config, overrides={"data.id": None, "data.modalities.labs.table": "new.csv"})


def test_one_modalitys_column_never_stands_in_for_anothers_of_that_name(new):
    table = simulated_table()
    save_table(table[["patient_id"]].assign(ldh=table.crp), "day_7.csv")
    later = {"numeric": ["ldh"], "table": "day_7.csv"}
    run = survbind.fit(columns_config(save_table(table), day_0={"numeric": ["ldh"]}, day_7=later))
    Path("day_7.csv").unlink()
    assert survbind.predict(run, save_table(new)).record["cohort"]["modalities"]["day_7"] == 0


def test_the_training_table_is_refused_too_once_its_side_table_is_emptied(run):
    shutil.copy(run.directory.parent / "patients.csv", "patients.csv")
    save_table(pd.read_csv(run.directory.parent / "labs.csv").assign(ldh=""), "labs.csv")
    with pytest.raises(InputError, match="no patient has a value for 'ldh'"):
        survbind.predict(run, "patients.csv")
    assert len(survbind.predict(run).predictions) == 500
