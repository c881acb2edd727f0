from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import portable_table, save_table
from hypothesis import given, settings
from hypothesis import strategies as st

from survbind import InputError
from survbind.data import CohortDataModule, Columns, Features
from survbind.data.horizons import default_horizons
from survbind.data.splits import assign_folds


def load(table, modalities=None, **options):
    modalities = modalities or {"slide": Features("slide"), "clinical": Columns(["age"], ["stage"])}
    data = CohortDataModule(save_table(table), modalities, **options)
    data.load()
    return data


@pytest.fixture
def table(cohort):
    return portable_table(cohort)


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("patient_id", "P00001", "duplicate of the id in row 2.*one row"),
        ("patient_id", "", "needs an id"),
        ("time", "-3", "negative time.*correct it"),
        ("time", "", "gives no time"),
        ("event", "", "gives no event"),
        ("event", "2", r"not 1 \(event\) or 0.*event_values"),
        ("age", "sixty", "not a finite number.*leave the cell empty"),
        ("slide", "nowhere.npy", "does not exist.*empty the cell"),
        ("slide", "nan.npy", "NaN or infinite.*Extract it again"),
        ("slide", "wide.npy", "width 99, but most other files have width 12.*one encoder"),
    ],
)
def test_bad_input_is_refused_with_its_row_and_remedy(table, column, cell, message):
    np.save("nan.npy", np.full((2, 12), np.nan))
    np.save("wide.npy", np.ones((2, 99)))
    table.loc[5, column] = cell
    with pytest.raises(InputError, match=f"table.csv, row 7, column '{column}'.*{message}"):
        load(table)


@pytest.mark.parametrize("column", ["time", "slide", "stage"])
def test_a_missing_column_is_named(table, column):
    with pytest.raises(InputError, match=f"no column '{column}'"):
        load(table.drop(columns=column))


def test_the_outcome_cannot_be_an_input(table):
    with pytest.raises(InputError, match="'Time' is the id or the outcome"):
        load(table, {"clinical": Columns(["age", "Time"])})


def test_a_censorship_column_must_be_declared(table):
    table["censorship"] = 1 - table["event"].astype(int)
    with pytest.raises(InputError, match="event_values"):
        load(table, event="censorship")
    declared = load(table, event="censorship", event_values=[0], censored_values=[1])
    np.testing.assert_array_equal(declared.patients.event, table["event"] == "1")


def test_those_left_out_are_listed_and_time_zero_is_kept(table):
    table["fold"] = (np.arange(len(table)) % 3).astype(str)
    table.loc[0, ["time", "event"]] = ""
    table.loc[1, "fold"] = ""
    table.loc[2, ["slide", "age", "stage"]] = ""
    table.loc[3, "time"] = "0"
    data = load(table, fold="fold")
    assert dict(data.cohort.left_out) == {
        "P00001": "no outcome",
        "P00002": "no value for 'fold'",
        "P00003": "none of the modalities",
    }
    assert (data.cohort.ids[0], data.patients.time[0]) == ("P00004", 0)
    assert data.patients.records["clinical"].numbers[0, 0] == float(table.loc[3, "age"])


def test_several_files_form_one_bag_and_an_empty_slide_is_missing(table):
    Path("more").mkdir()
    for name, count in {"a": 2, "b": 3, "empty": 0}.items():
        np.save(f"more/{name}.npy", np.ones((count, 12)))
    table.loc[:1, "slide"] = [r"more/a.npy; more\b.npy;more/empty.npy;", "more/empty.npy"]
    assert load(table).patients.bags["slide"].lengths[:2].tolist() == [5, 0]


def test_a_side_table_is_joined_by_id(table, caplog):
    side = pd.DataFrame({"patient_id": ["P00003", "stranger", "P00001"], "a": [3, 9, 1], "b": 7})
    save_table(side, "side.csv")
    data = load(table, {"age": Columns(["age"]), "rna": Columns(table="side.csv")})
    rna = data.patients.records["rna"]
    assert np.flatnonzero(rna.present).tolist() == [0, 2]
    assert rna.numbers[[0, 2]].tolist() == [[1, 7], [3, 7]]
    assert "1 of 3 rows have an id" in caplog.text


def test_a_side_table_whose_ids_lost_their_zeros_is_refused(table):
    table["patient_id"] = table["patient_id"].str[1:]
    save_table(pd.DataFrame({"patient_id": [3], "a": [1]}), "side.csv")
    with pytest.raises(InputError, match="'3' is written '00003'"):
        load(table, {"rna": Columns(table="side.csv")})


def test_scoring_can_require_a_modality_that_is_not_in_use(table):
    data = load(table, use=["clinical"], score_with=["slide"])
    assert list(data.patients.inputs) == ["clinical"]
    np.testing.assert_array_equal(data.scored, table["slide"] != "")


def test_groups_stay_within_one_fold(table):
    table["site"] = np.arange(len(table)) % 11
    for split in load(table, group="site").cross_validation():
        assert set(table.site[split.train]).isdisjoint(table.site[split.test])
        assert 25 < len(split.test) < 45


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.booleans(), min_size=7, max_size=80), st.integers(2, 7), st.integers(0, 99))
def test_folds_share_patients_and_events_evenly(events, count, seed):
    folds = assign_folds(np.array(events), count, seed)
    assert np.ptp(np.bincount(folds, minlength=count)) <= 1
    assert np.ptp(np.bincount(folds, events, minlength=count)) <= 1


def test_default_horizons_lie_within_follow_up():
    assert default_horizons(np.arange(50.0), "months") == [12, 36]
    assert default_horizons(np.arange(41.0), "days") == [10, 20, 30]
