"""Time as dates or with a unit, acquisition dates, landmarks and competing events."""

import os
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import config_for, portable_table, save_table
from hypothesis import given, settings
from hypothesis import strategies as st

import survbind
from survbind import InputError
from survbind.data import CohortDataModule, Columns, Features, Text
from survbind.io.dates import read_dates
from survbind.io.tables import Table

STARTS = [date(2019, 3, 4), date(2020, 2, 25), date(2021, 12, 1)]
DAYS = [412, 0, 31]
ENDS = [start + timedelta(days) for start, days in zip(STARTS, DAYS, strict=True)]
DATED = {"baseline": "start", "time": "end"}


def patients(**columns):
    return pd.DataFrame({"patient_id": list("abc"), "event": [1, 0, 1], "age": [5, 6, 7]} | columns)


def load(table, labelled=True, modalities=None, **options):
    path = table if isinstance(table, str) else save_table(table)
    data = CohortDataModule(path, modalities or {"clinical": Columns(["age"])}, **options)
    data.load(labelled)
    return data


def written(style, dates):
    return [day.strftime(style) for day in dates]


@pytest.mark.parametrize(
    ("style", "order"),
    [
        *[(style, None) for style in ("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%Y-%m-%dT09:30:00Z")],
        *[(style, None) for style in ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m/%d/%Y 1:05 PM")],
        *[(style, None) for style in ("%d %B %Y", "%b %d, %Y", "%d%b%Y", "%d-%b-%Y")],
        *[("%d/%m/%y", "dmy"), ("%m/%d/%y", "mdy"), ("%y-%m-%d", "ymd"), ("%d-%b-%y", "dmy")],
    ],
)
def test_two_date_columns_give_the_duration(style, order):
    table = patients(start=written(style, STARTS), end=written(style, ENDS))
    assert load(table, date_order=order, **DATED).patients.time.tolist() == DAYS


def test_dates_and_durations_of_excel_and_parquet():
    table = patients(start=pd.to_datetime(STARTS), end=ENDS, time=pd.to_timedelta(DAYS, "D"))
    table.to_excel("table.xlsx", index=False)
    table.to_parquet("table.parquet")
    for name in ("table.xlsx", "table.parquet"):
        assert (
            load(name, **DATED).patients.time.tolist() == load(name).patients.time.tolist() == DAYS
        )


def test_the_clock_counts_only_in_hours():
    table = patients(start="2020-01-01 22:00", end="2020-01-02T04:30+02:00")
    assert load(table, time_unit="hours", **DATED).patients.time.tolist() == [4.5] * 3
    assert load(table, **DATED).patients.time.tolist() == [1] * 3


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.dates(date(1950, 1, 1), date(2060, 1, 1)), min_size=1, max_size=5),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%m-%d-%y", "%d.%m.%y", "%y/%m/%d", "%Y-%m-%d"]),
)
def test_a_date_is_read_rightly_or_refused(dates, style):
    cells = np.array(written(style, dates), dtype=object)[:, None]
    try:
        days = read_dates(Table(Path("t"), ["day"], cells, np.arange(len(dates))), "day")
    except InputError as error:
        assert "date_order" in str(error)
        assert "%y" in style or all(day.day <= 12 for day in dates)
    else:
        assert days.tolist() == [(day - date(1970, 1, 1)).days for day in dates]


def test_the_order_may_be_shown_by_a_row_that_is_left_out():
    table = patients(start=["01/02/2020", "", "25/01/2020"], end=["03/02/2020", "", ""])
    assert load(table.assign(event=[1, None, None]), **DATED).patients.time.tolist() == [2]


@pytest.mark.parametrize(
    ("start", "end", "message"),
    [
        ("01/02/2020", "03/04/2020", "row 2.*day or its month first.*date_order"),
        ("2020-01-01", ["13/01/2020", "01/14/2020", "15/01/2020"], "row 3.*another order"),
        ("2020-01-01", ["2020-03-02", "14/02/2020", "15/02/2020"], "row 2.*swapped"),
        ("2020-01-01", "25/02/21", "two-digit year"),
        ("2020-01-01", ["2020-02-01", "43900", "2020-02-01"], "row 3.*serial number"),
        (43831, 43900, "serial number"),
        ("2020-01-01", ["2020-02-01", "2020-02-30", "2020-02-01"], "row 3.*not a whole, valid"),
        ("2020-01-01", ["2020-02-01", "2020-03", "2020-02-01"], "row 3.*not a whole, valid"),
        ("2020-01-01", ["2020-02-01", "9999-12-31", "2020-02-01"], "row 3.*a lifetime"),
        ("2020-01-01", "2019-12-31", "before the start date in 'start'"),
        (["2020-01-01", "", "2020-01-01"], "2020-02-01", "row 3, column 'start'.*no start date"),
    ],
)
def test_a_doubtful_date_is_refused_with_its_cause(start, end, message):
    with pytest.raises(InputError, match=message):
        load(patients(start=start, end=end), **DATED)


@pytest.mark.parametrize("cell", ["2020-05-01", "20200501", "43952"])
def test_dates_are_never_taken_for_durations(cell):
    with pytest.raises(InputError, match=r"data\.baseline"):
        load(patients(time=cell))


def test_death_else_last_follow_up():
    table = patients(start=STARTS, died=[ENDS[0], None, ENDS[2]], seen=[STARTS[0], ENDS[1], None])
    options = {"baseline": "start", "time": ["died", "seen"]}
    for event in ("event", None):
        data = load(table, event=event, **options)
        assert (data.patients.time.tolist(), data.patients.event.tolist()) == (DAYS, [1, 0, 1])
    with pytest.raises(InputError, match=r"row 3, column 'died'.*no time for the event"):
        load(table.assign(event=1), **options)


def test_units_in_cells_are_converted():
    data = load(patients(time=["14 months", "2 yrs", "1,5mo"]), time_unit="months")
    assert data.patients.time.tolist() == pytest.approx([14, 24, 1.5])
    with pytest.raises(InputError, match=r"row 3.*no unit, while other cells are in months"):
        load(patients(time=["14 months", "20", "3 months"]))


@pytest.mark.parametrize("header", ["OS (months)", "os_months", "OSMonths", "Time [mo]"])
def test_a_header_that_contradicts_the_unit_is_refused(header):
    table = patients(**{header: [14, 2, 3]})
    with pytest.raises(InputError, match="time_unit months"):
        load(table, time=header)
    assert load(table, time=header, time_unit="months").patients.time.tolist() == [14, 2, 3]


def test_a_horizon_in_a_header_is_not_its_unit():
    assert load(patients(os_5_years=DAYS), time="os_5_years").patients.time.tolist() == DAYS


def test_yes_and_no_even_when_yaml_made_them_booleans():
    table = patients(time=DAYS, event=["Yes", "no", "YES"])
    assert load(table).patients.event.tolist() == [1, 0, 1]
    assert load(table, event_values=[False], censored_values=[True]).patients.event[1]


def test_a_competing_event_is_censored_and_marked():
    table = patients(time=DAYS, event=[1, 0, 2], age=[5, None, 7])
    data = load(table, competing_values=[2])
    assert (data.patients.event.tolist(), data.competing.tolist()) == ([1, 0], [0, 1])
    assert load(patients(time=DAYS)).competing is None
    with pytest.raises(InputError, match="competing_values"):
        load(table)
    with pytest.raises(InputError, match="codes of their own"):
        load(table, competing_values=[1, 2])


def test_a_subgroup_must_exist_unless_predicting():
    with pytest.raises(InputError, match="no column 'site'"):
        load(patients(time=DAYS), subgroups=["site"])
    assert len(load(patients(), labelled=False, subgroups=["site"]).cohort) == 3


@pytest.fixture
def scanned(cohort):
    """Scans from 10 days before to 90 after baseline, by date and by offset. Some have neither."""
    table, start = portable_table(cohort), pd.Timestamp("2020-01-01")
    table["offset"] = np.resize([-10, 0, 30, 90, np.nan], len(table))
    scanned = [None if np.isnan(days) else start + timedelta(days) for days in table["offset"]]
    return table.assign(start=start, scanned=scanned)


@pytest.mark.parametrize("column", ["offset", "scanned"])
@pytest.mark.parametrize("landmark", [None, 30])
def test_late_and_undated_data_is_left_out_and_counted(scanned, column, landmark, caplog):
    scanned.loc[:2, "time"] = ["29", "30", "31"]
    modalities = {"scan": Features("scan"), "clinical": Columns(["age"])}
    options = {"baseline": "start", "acquired": {"scan": column}, "landmark": landmark}
    data = load(scanned, modalities=modalities, **options)

    kept = scanned[scanned.time.astype(float) > (landmark or -1)]
    has, in_time = kept.scan != "", kept.offset <= (landmark or 0)
    assert data.cohort.ids.tolist() == kept.patient_id.tolist()
    assert len(data.cohort.left_out) == len(scanned) - len(kept)
    np.testing.assert_array_equal(data.patients.time, kept.time.astype(float) - (landmark or 0))
    np.testing.assert_array_equal(data.patients.available["scan"], has & in_time)
    assert data.late == {"scan": (has & ~in_time).sum()}
    assert f"and {(has & kept.offset.isna()).sum()} have no date" in caplog.text


def test_late_text_never_reaches_the_encoder():
    table = patients(time=DAYS, note="died of sepsis", written=1)
    note = Text("note", survbind.encoders.TransformersText("no/such-model"))
    modalities = {"note": note, "clinical": Columns(["age"])}
    assert load(table, modalities=modalities, acquired={"note": "written"}).late == {"note": 3}
    extracting = CohortDataModule("table.csv", modalities, acquired={"note": "written"})
    assert extracting.tables_to_encode()["note"].raw("note").tolist() == [""] * 3


def test_a_side_table_may_hold_its_own_dates():
    save_table(pd.DataFrame({"patient_id": ["c", "a"], "gene": 1, "day": [5, -5]}), "rna.csv")
    data = load(
        patients(time=DAYS), True, {"rna": Columns(table="rna.csv")}, acquired={"rna": "day"}
    )
    assert (data.cohort.ids.tolist(), data.schemas["rna"]["numeric"]) == (["a"], ["gene"])


def test_a_landmark_model_predicts_new_patients_with_or_without_dates(scanned):
    options = {"data.baseline": "start", "data.acquired": {"scan": "scanned"}, "data.landmark": 30}
    run = survbind.fit(config_for(save_table(scanned)), overrides=options)
    new, has = scanned.drop(columns=["time", "event"]), scanned.scan != ""
    for table, used in ((new, has & (new.offset <= 30)), (new.drop(columns="scanned"), has)):
        predictions = survbind.predict(run.directory, save_table(table, "new.csv")).predictions
        np.testing.assert_array_equal(predictions.attention_scan > 0, used)


@pytest.mark.skipif("SURVBIND_DATA" not in os.environ, reason="needs the real data")
def test_stony_brook_as_published_equals_its_clean_table():
    folder = Path(os.environ["SURVBIND_DATA"]) / "stony-brook"
    numeric = {
        "temperature_c": "8331-1_Oral temperature",
        "spo2": "59408-5_Oxygen saturation in Arterial blood by Pulse oximetry",
        "creatinine_mg_dl": "2160-0_Creatinine [Mass/volume] in Serum or Plasma",
        "crp_mg_dl": "1988-5_C reactive protein [Mass/volume] in Serum or Plasma",
    }
    clean = {"table": folder / "patients.csv"}, list(numeric), ["age_band", "sex"]
    published = {
        "table": folder / "as_published.csv",
        "id": "to_patient_id",
        "time": "length_of_stay",
        "event": "last.status",
        "event_values": ["deceased"],
        "censored_values": ["discharged"],
    }
    risks = []
    for data, numbers, categories in (
        clean,
        (published, list(numeric.values()), ["age.splits", "gender_concept_name"]),
    ):
        columns = {"class_path": "survbind.data.Columns", "numeric": numbers}
        data = data | {"modalities": {"clinical": columns | {"categorical": categories}}}
        config = {"data": data, "model": {"class_path": "survbind.models.Cox"}}
        risks.append(survbind.crossval(config).predictions[["patient_id", "time", "event", "risk"]])
        assert "30 of the 32 patients who lack column" in str(survbind.check(config))
    pd.testing.assert_frame_equal(*risks, atol=1e-4)
