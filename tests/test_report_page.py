import getpass
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from browser import needs_chromium, quiet_page
from bs4 import BeautifulSoup
from helpers import config_for, portable_table, save_table
from lifelines.statistics import logrank_test
from lifelines.utils import concordance_index
from pypdf import PdfReader

import survbind
from survbind.report.run_page import RunReport

SCRIPT = "<script>alert(1)</script>"
SITES = [SCRIPT, "$x_{$ 病院", "=1+1"]
COLUMN = "</table><script>a()</script> $x$"


@pytest.fixture(scope="module")
def awkward_run(tmp_path_factory, cohort):
    """Markup in values, names and folds; ids as a subgroup; competing events; rows left out."""
    folder = tmp_path_factory.mktemp("awkward")
    table = portable_table(cohort)
    table[COLUMN] = np.resize(SITES, len(table))
    table["fold"] = np.resize([SCRIPT, "=$x$"], len(table))
    table.loc[(table.event == "0") & (table.index % 4 == 0), "event"] = "2"
    table.loc[:2, ["time", "event"]] = ""
    options = {
        "data.fold": "fold",
        "data.subgroups": [COLUMN, "patient_id", "slide"],
        "data.competing_values": [2],
        "data.landmark": 5,
    }
    config = config_for(save_table(table, folder / "t.csv"), None, folder / "features", epochs=1)
    return survbind.crossval(config, out=folder / "run", overrides=options)


def page_of(run):
    return BeautifulSoup((run.directory / "report.html").read_text("utf-8"), "html.parser")


def numbers_in(page, selector):
    """The numbers in the cells of each row, by the row's heading."""
    return {
        row.th.text: [float(n) for n in re.findall(r"[+-]?\d+\.?\d*", " ".join(cells))]
        for row in page.select(f"{selector} tbody tr")
        if row.th and (cells := [cell.text for cell in row.select("td")])
    }


def shown(*metrics):
    parts = [metric[part] for metric in metrics for part in ("value", "low", "high")]
    return pytest.approx(parts, abs=5.01e-4)


def test_the_page_shows_the_runs_metrics(crossval_run):
    page, folder = page_of(crossval_run), crossval_run.directory
    metrics, baselines = (
        json.loads((folder / f"{name}.json").read_text()) for name in ("metrics", "baselines")
    )
    for table, name in (("#c-index", "c_index"), ("#integrated-brier", "integrated_brier")):
        rows, clinical = numbers_in(page, table), baselines["cox_clinical"]
        assert rows["SurvBind"] == shown(metrics[name])
        assert rows["Cox, clinical columns"] == shown(
            clinical[name], clinical[f"{name}_difference"]
        )
    rows, over_time = numbers_in(page, ".horizons"), crossval_run.analysis["over_time"]
    for title, name in (("AUC", "auc"), ("Brier score", "brier")):
        assert rows[title] == shown(metrics[f"{name}_365"], metrics[f"{name}_900"])
        on_curve = over_time["scores"]["model"][name][over_time["time"].index(365)]
        assert on_curve == pytest.approx(metrics[f"{name}_365"]["value"])


def test_the_page_agrees_with_lifelines_and_the_table(crossval_run, cohort):
    page, table = page_of(crossval_run), pd.read_csv(cohort.table)
    rows = pd.read_csv(crossval_run.directory / "predictions.csv")
    folds = numbers_in(page, "#folds")
    for name, own in rows.groupby("fold"):
        expected = [len(own), own.event.sum(), concordance_index(own.time, -own.risk, own.event)]
        assert folds[str(name)][:3] == pytest.approx(expected, abs=5.01e-4)
    (_, high), (_, low) = rows.groupby("risk_group")
    statistic = logrank_test(high.time, low.time, high.event, low.event).test_statistic
    assert f"χ² = {statistic:.1f} " in page.text
    assert f"High risk: {len(high)} patients, {high.event.sum()} events" in page.text
    assert numbers_in(page, "#counts")["Events"] == [table.event.sum()]
    complete = table[["slide", "scan", "report", "notes"]].notna().all(axis=1).sum()
    assert numbers_in(page, "#patterns")["Complete"] == [complete]


def test_a_withheld_modality_scores_as_a_table_without_it_does(fit_run):
    use = ["scan", "clinical", "report", "notes"]
    without = survbind.test(fit_run.directory, out="without", overrides={"data.use": use})
    row = numbers_in(page_of(fit_run), "#withheld")["slide"]
    assert row[0] == len(without.predictions)
    assert row[2] == pytest.approx(fit_run.metrics["c_index"]["value"], abs=5.01e-4)
    assert row[3:6] == shown(without.metrics["c_index"])


@pytest.mark.parametrize("name", ["crossval_run", "fit_run", "awkward_run"])
def test_nothing_shared_names_a_patient_a_file_or_a_user(name, request, tmp_path_factory):
    folder = request.getfixturevalue(name).directory
    files = [folder / "report.html", folder / "analysis.json", *folder.glob("figures/*")]
    shared = " ".join(file.read_text("utf-8") for file in files).lower()
    assert not re.search(r"p0\d{4}|adenocarcinoma|\.h5|patients\.csv", shared)
    assert str(tmp_path_factory.getbasetemp()).lower() not in shared
    assert f"{getpass.getuser()}/" not in shared


def test_competing_events_left_out_rows_and_a_landmark_are_described(awkward_run):
    page, folder = page_of(awkward_run), awkward_run.directory
    rows = pd.read_csv(folder / "predictions.csv")
    assert 0 < rows.competing.sum() == numbers_in(page, "#counts")["Competing events"][0]
    assert not (rows.competing & rows.event).any()
    for words in ("cause-specific", "Aalen-Johansen", "Observed net risk", "analysis at 5 days"):
        assert words in page.text
    assert numbers_in(page, "#left-out")["With no outcome"] == [3]
    assert f"{len(rows)} subgroups too small" in page.text
    figures = "c_index calibration cumulative_incidence over_time subgroups withheld"
    assert sorted(file.stem for file in folder.glob("figures/*.svg")) == figures.split()


def test_users_text_stays_text_in_a_saved_figure(awkward_run):
    figure = ElementTree.parse(awkward_run.directory / "figures" / "subgroups.svg")
    assert {COLUMN, *SITES} <= {text.text for text in figure.iterfind(".//{*}text")}
    assert figure.find(".//{*}script") is None


def test_the_same_results_give_the_same_bytes_whatever_the_users_style(crossval_run):
    run = crossval_run
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        RunReport(run.record, run.metrics, run.baselines, run.analysis).write(Path())
        assert matplotlib.rcParams["font.size"] == 30
    for file in [Path("report.html"), *Path("figures").iterdir()]:
        assert file.read_bytes() == (run.directory / file).read_bytes()


def test_runs_that_score_nobody_or_one_patient_get_a_reduced_page(cohort):
    fitted = survbind.fit(config_for(cohort.table, epochs=1), out="run")
    predicted = survbind.predict(fitted.directory, out="predicted")
    alone = survbind.test(fitted.directory, save_table(portable_table(cohort).head(1)), "alone")
    verdicts = "no test split", "nothing was scored", "are not shown"
    for run, verdict in zip((fitted, predicted, alone), verdicts, strict=True):
        page = page_of(run)
        assert verdict in page.select_one("#verdict").text
        assert page.select("#cohort") and page.select("#method") and not page.select("svg")
    assert "Events" not in page_of(alone).text
    median = numbers_in(page_of(predicted), "#predicted")["365 days"][1]
    assert median == round(100 * predicted.predictions.survival_365.median())
    validated = survbind.validate(fitted.directory, out="validated")
    assert "optimistic" in page_of(validated).select_one("#verdict").text


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ({"event": "0"}, "There are no events"),
        ({"time": "0", "event": "1"}, "No two patients are comparable"),
        ({"slide": "", "scan": "", "report": "", "notes": "", "stage": "I"}, "C-index"),
    ],
)
def test_a_degenerate_test_set_still_gets_a_page(fit_run, cohort, cells, words):
    table = portable_table(cohort).query("split == 'test'").assign(**cells)
    page = page_of(survbind.test(fit_run.directory, save_table(table), "out"))
    assert words in page.select_one("#verdict").text
    assert not re.search(r"\b(nan|inf)\b", page.main.text)


@needs_chromium
def test_in_a_browser_the_page_is_quiet_fits_and_prints(awkward_run):
    with quiet_page(awkward_run.directory / "report.html") as page:
        assert page.locator("script").count() == 0
        assert page.locator("figure > svg").count() == 3
        assert {COLUMN, *SITES} <= set(page.locator("#subgroups th").all_inner_texts())
        assert set(page.locator("#folds tbody th").all_inner_texts()) == {SCRIPT, "=$x$"}

        page.emulate_media(media="print")
        page.set_viewport_size({"width": 680, "height": 800})  # A4, within its margins
        assert page.evaluate("document.documentElement.scrollWidth") <= 680
        page.pdf(path="report.pdf", format="A4")
    printed = " ".join(sheet.extract_text() for sheet in PdfReader("report.pdf").pages)
    assert "Number at risk" in printed and SCRIPT in printed
