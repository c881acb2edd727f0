"""Slips that newcomers make. Each is understood, or gets its own cause and remedy."""

import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from helpers import config_for, portable_table, save_table

import survbind
from survbind import InputError
from survbind.cli.main import main
from survbind.data.cohort import Cohort
from survbind.data.modalities.base import listed_files
from survbind.data.modalities.text import read_documents
from survbind.encoders import ResNet
from survbind.io.outcomes import read_outcomes
from survbind.io.tables import read_table
from survbind.study.config import Config

PATIENTS = pd.DataFrame({"id": [1, 2, 3], "time": [5, 6, 7], "event": [1, 0, 1]})


def column_of(*cells):
    return read_table(Path(save_table(pd.DataFrame({"id": range(len(cells)), "c": cells}))), "id")


def workbook(**sheets):
    with pd.ExcelWriter("book.xlsx") as writer:
        for name, sheet in sheets.items():
            sheet.to_excel(writer, sheet_name=name, index=False)
    return read_table(Path("book.xlsx"), "id")


def test_a_legend_is_not_taken_for_the_table(caplog):
    legend = pd.DataFrame({"Column": PATIENTS.columns, "Meaning": ["who", "when", "whether"]})
    visits = pd.DataFrame({"id": [1, 2, 3], "1": 0.5})
    table = workbook(legend=legend, data=PATIENTS, visits=visits)
    assert table.numbers("time").tolist() == [5, 6, 7] and not caplog.text


def test_a_second_sheet_of_patients_is_not_passed_over_silently(caplog):
    assert len(workbook(template=PATIENTS[:0], north=PATIENTS[:2], south=PATIENTS[2:])) == 2
    assert "only the sheet 'north' is read, and 'south' has the same columns" in caplog.text


def test_y_and_n_are_yes_and_no():
    table = read_table(Path(save_table(PATIENTS.assign(event=["Y", "n", "yes"]))), "id")
    assert read_outcomes(table, "time", "event")[1].tolist() == [True, False, True]


@pytest.mark.parametrize("cell", ["pending", "no report found", "reports/P3"])
def test_a_remark_among_files_is_not_encoded_as_a_report(cell):
    Path("a.txt").write_text("Tumor.")
    with pytest.raises(InputError, match=f"row 4.*'{cell}' names no file.*empty the cell"):
        read_documents(column_of("a.txt", "a.txt", cell), "c")
    pasted = "One of twelve lymph nodes is involved."
    assert read_documents(column_of("a.txt", "a.txt", pasted), "c")[2] == [pasted]
    assert read_documents(column_of("Normal", pasted, cell), "c")[2] == [cell]


@pytest.mark.parametrize(
    ("cell", "remedy"),
    [
        (r"C:\Users\me\a.svs", "no such drive"),
        (r"LAMES\côlon.SVS", "Case and accents count here, and there is lames/c"),
        (unicodedata.normalize("NFD", "lames/côlon.svs"), "Case and accents"),
        ("lames/a.svs, lames/b.svs", "Separate several files with ';'"),
        ("côlon.svs", "There is lames/côlon.svs: a path needs its folders"),
        ("lames", "names a folder.*Name its files"),
        ("x" * 300, "relative to the table"),
    ],
)
def test_a_path_from_another_machine_gets_its_own_remedy(cell, remedy):
    Path("lames").mkdir()
    Path("lames/côlon.svs").touch()
    if Path("LAMES").exists():
        pytest.skip("this file system ignores case")
    with pytest.raises(InputError, match=remedy):
        listed_files(column_of(cell), "c")


def test_new_patients_are_warned_only_of_files_that_may_be_theirs(caplog):
    for name in ("A1.svs", "a1_2.svs", "B7.svs"):
        Path(name).touch()
    cohort = Cohort.read(Path(save_table(pd.DataFrame({"id": ["A1"]}))), "id")
    assert cohort.with_files({"slide": ["{id}.svs"]}, False).table.raw("slide")[0] == "A1.svs"
    assert "a1_2.svs" in caplog.text and "B7" not in caplog.text


def test_init_proposes_no_identifier_or_remark_and_check_says_what_is_left_to_name():
    table = pd.DataFrame({"patient_id": list("abcd"), "Number of nodes": [0, 3, 1, 9]})
    table["Accession number"] = table["Hospital No"] = [811, 812, 813, 814]
    table["Comments"] = "died in hospital of a recurrence in the liver"
    config = survbind.init("survbind", "study", save_table(table))
    modalities = yaml.safe_load(config.read_text())["data"]["init_args"]["modalities"]
    assert [own["init_args"] for own in modalities.values()] == [{"numeric": ["Number of nodes"]}]
    [problem] = survbind.check(config).problems
    assert problem.startswith("Replace each ??? in the config")


def test_init_reads_an_export_of_the_genomic_data_commons():
    Path("slides").mkdir()
    np.save("slides/A-1.npy", np.ones((2, 3)))
    table = pd.DataFrame({"Patient Identifier": list("ABCDEF"), "slide_id": "A-1.svs"})
    table["days_to_last_follow_up"] = [10, 20, 30, 40, 50, 60]
    table["days_to_death"] = [11, 22, 33, "'--", "'--", "'--"]
    table["vital_status"], table["age"] = ["Dead"] * 3 + ["Alive"] * 3, range(60, 66)
    config = survbind.init("survbind", "study", save_table(table), {"slide": Path("slides")})
    data = Config.parse("check", ["--config", str(config)]).data()
    data.load()
    assert data.use == ["slide", "clinical"]
    assert data.patients.time.tolist() == [11, 22, 33, 40, 50, 60]
    assert data.patients.event.tolist() == [True] * 3 + [False] * 3


def test_many_informative_gaps_make_few_warnings(cohort):
    table = portable_table(cohort)
    labs = {f"lab{n}": table["age"].where(table["event"] == "1", "") for n in range(30)}
    columns = {"class_path": "survbind.data.Columns", "init_args": {"numeric": ["age", *labs]}}
    data = {"table": save_table(table.assign(**labs)), "modalities": {"clinical": columns}}
    warnings = survbind.check({"data": data}).warnings
    assert len(warnings) == 6 and all(f"'{lab}'" in " ".join(warnings) for lab in labs)


@pytest.mark.parametrize("content", [b"", b"PK\3\4 cut short", None])
def test_weights_that_are_no_state_dict_are_named(content):
    torch.save(torch.from_numpy(np.ones(3)), "prior.pt")
    if content is not None:
        Path("prior.pt").write_bytes(content)
    with pytest.raises(InputError, match=r"prior\.pt is damaged"):
        ResNet("prior.pt").load()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "crossval"),
        (["check", "study.yaml"], "'study.yaml' follows no option. Put --config"),
        (["predict", "--run=runs/os", "new.csv"], "'new.csv' follows no option"),
        (["fit", "--data.horizons", "[365,", "730]"], "quotes around a value with spaces"),
        (["predict", "--run", "runs/os", "--table", "new.csv"], "--data.table FILE"),
    ],
)
def test_a_misplaced_argument_is_put_right(arguments, message, capsys):
    assert main(arguments) == 2
    assert message in capsys.readouterr().err


def test_a_warning_is_printed_once_for_all_folds(cohort, capsys):
    table = portable_table(cohort)
    table.loc[3:, "slide"] = ""
    Path("c.yaml").write_text(yaml.safe_dump(config_for(save_table(table), epochs=1)))
    assert main(["crossval", "--config=c.yaml", "--data.folds=2"]) == 0
    assert capsys.readouterr().err.count("have 'slide': it is not used") == 1
