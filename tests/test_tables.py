from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from survbind import InputError
from survbind.io.tables import read_table, unescape, write_table

CLEAN = "patient_id,age,town\n007,61.5,Zürich\nNA,,Köln\n1e3,40,\n"
FRAME = pd.DataFrame(
    {"patient_id": ["007", "NA", "1e3"], "age": [61.5, None, 40], "town": ["Zürich", "Köln", None]}
)


def read(text, encoding="utf-8"):
    Path("table.csv").write_bytes(text.encode(encoding))
    return read_table(Path("table.csv"), "patient_id")


def assert_is_the_clean_table(table):
    assert table.raw("patient_id").tolist() == ["007", "NA", "1e3"]
    np.testing.assert_array_equal(table.numbers("age"), [61.5, np.nan, 40])
    assert table.labels("town").tolist() == ["zürich", "köln", ""]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("61.5", '"61,5"'),
        CLEAN.replace(",", " , "),
        CLEAN.replace("patient_id,age", "Patient ID,AGE"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("NA,,", "NA,n/a,").replace("40,", "40,Unknown"),
        CLEAN.rstrip(),
        CLEAN.replace("ü", "u\N{COMBINING DIAERESIS}"),
        f"Our cohort, as exported\n\n{CLEAN}",
        f"sep=,\n{CLEAN}",
    ],
)
def test_a_csv_as_people_save_it(text):
    assert_is_the_clean_table(read(text))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(encoding):
    assert_is_the_clean_table(read(CLEAN, encoding))


def test_excel_and_parquet():
    FRAME.to_excel("table.xlsx", index=False, startrow=2)
    FRAME.set_index("patient_id").to_parquet("table.parquet")
    for name in ("table.xlsx", "table.parquet"):
        assert_is_the_clean_table(read_table(Path(name), "patient_id"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("patient_id,age\na,1\n\nb,old\n", r"row 4, column 'age': 'old' is not a finite number"),
        ("patient_id,age\na,inf\n", "not a finite number"),
        ("patient_id,age\na,1_0\n", "not a finite number"),
        ('patient_id,age\na,"1,234"\n', "decimals or thousands"),
        ("patient_id;age\na;1,5\nb;1.234\n", "row 3.*decimals or thousands"),
        ("patient_id;age\na;412\nb;1.530\n", "row 3.*decimals or thousands"),
        ("patient_id;age\na;412\nb;1,530\n", "row 3.*decimals or thousands"),
        ("patient_id,age\na,1,5\n", "row 2 has 3 cells"),
        ('patient_id,age\na,"1\nb,2\n', "row 2 opens a quote"),
        ("patient_id,age,age\na,1,2\n", "several columns"),
        ("patient_id,ages\na,1\n", "no column 'age'. Did you mean 'ages'"),
        ("patient,age\na,1\n", "no column 'patient_id'. Did you mean 'patient'"),
        ("patient_id,age\n", "no rows"),
        ("", "no column"),
    ],
)
def test_what_cannot_be_read_safely_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        read(text).numbers("age")


def test_none_and_minus_are_categories_but_not_numbers():
    table = read("patient_id,value\na,None\nb,-\nc,2.0\n")
    assert table.labels("value").tolist() == ["none", "-", "2"]
    np.testing.assert_array_equal(table.numbers("value"), [np.nan, np.nan, 2])


def test_written_text_is_never_a_formula_and_reads_back():
    ids = ["=1+1", "@x", "-a", "'=b", "plain"]
    write_table(Path("out.csv"), pd.DataFrame({"patient_id": ids, "risk": -1.5}))
    table = read_table(Path("out.csv"), "patient_id")
    assert not any(cell[0] in "=@-+" for cell in table.raw("patient_id"))
    assert [unescape(cell) for cell in table.raw("patient_id")] == ids
    assert table.numbers("risk").tolist() == [-1.5] * 5


def test_how_numbers_are_written_is_shown_by_all_rows_even_those_left_out():
    table = read('patient_id,age\na,"1,5"\nb,"2,125"\n')
    assert table.take(np.array([1])).numbers("age").tolist() == [2.125]


def test_a_table_over_the_limit_is_refused_unread():
    with Path("huge.csv").open("wb") as file:
        file.truncate(3 * 10**9)
    with pytest.raises(InputError, match="may have 2,000,000,000"):
        read_table(Path("huge.csv"), "patient_id")


def test_a_full_stop_makes_no_new_category():
    table = read("patient_id,sex\n1,Male.\n2,male\n3,.\n")
    assert table.labels("sex").tolist() == ["male", "male", "."]


@pytest.mark.parametrize("cell", ["3,450.0", "3.450,0", "3 450", "1,234,567"])
def test_a_thousands_separator_is_named(cell):
    with pytest.raises(InputError, match="no thousands separator"):
        read(f'patient_id,count\n1,"{cell}"\n').numbers("count")
