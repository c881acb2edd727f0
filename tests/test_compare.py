import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import CONFIGS, config_for, numbers, portable_table, save_table, save_yaml
from sksurv.metrics import concordance_index_censored

import survbind
from survbind import InputError
from survbind.cli.main import main
from survbind.metrics.comparison import compare_models
from survbind.report.comparison import Block, as_latex
from survbind.study.config import Config
from survbind.study.plan import Plan

HOSTILE = "=1+1 <script>alert(1)</script> 50% a_b|c"
COX = {"model": {"class_path": "survbind.models.Cox"}}
STUDY = {
    "seeds": [0, 1],
    "models": {"ours": {}, HOSTILE: COX, "scan only": COX | {"data": {"use": ["scan"]}}},
}


@pytest.fixture(scope="module")
def study(cohort, tmp_path_factory):
    return config_for(cohort.table, features=tmp_path_factory.mktemp("store"), epochs=1)


@pytest.fixture(scope="module")
def compared(study, tmp_path_factory):
    return survbind.compare(study, {"compare": STUDY}, out=tmp_path_factory.mktemp("compare"))


def all_predictions(comparison):
    table = pd.read_csv(comparison.directory / "predictions.csv", float_precision="round_trip")
    return table.assign(model=table["model"].str.removeprefix("'"))


def mean_c_index(rows):
    return np.mean(
        [
            concordance_index_censored(own["event"] == 1, own["time"], own["risk"], 0)[0]
            for _, own in rows.groupby(["seed", "fold"])
        ]
    )


def test_a_row_is_that_models_own_crossval(study, compared):
    alone = survbind.crossval(study, overrides={"seed_everything": 1}).predictions
    row = all_predictions(compared).query("model == 'ours' and seed == 1")
    pd.testing.assert_frame_equal(numbers(row), numbers(alone))


def test_a_row_with_fewer_patients_keeps_the_folds_and_narrows_the_scoring(compared):
    rows = all_predictions(compared)
    assert (rows.groupby("patient_id")["fold"].nunique() == 1).all()
    scanned = set(rows.query("model == 'scan only'")["patient_id"])
    assert len(scanned) < rows["patient_id"].nunique()

    table = compared.table.set_index("model")
    expected = (
        rows[rows["patient_id"].isin(scanned)]
        .set_index("model")
        .groupby(level=0)
        .apply(mean_c_index)
    )
    np.testing.assert_allclose(table["c_index"], expected[table.index], atol=1e-9)
    gaps = (expected - expected["ours"])[table.index[1:]]
    np.testing.assert_allclose(table["c_index_difference"].iloc[1:], gaps, atol=1e-9)
    assert (table["patients"] == len(scanned)).all()


def test_more_seeds_of_the_same_predictions_do_not_narrow_an_interval(compared):
    rows = all_predictions(compared).query("model == 'ours' and seed == 0")
    scores = compare_models({"once": [rows], "thrice": [rows] * 3})
    for part in ("value", "low", "high"):
        assert scores["thrice"]["c_index"][part] == pytest.approx(scores["once"]["c_index"][part])
        assert scores["thrice"]["c_index_difference"][part] == pytest.approx(0)


def test_a_rows_name_stays_text_in_every_format(compared):
    read = {s: (compared.directory / f"comparison.{s}").read_text() for s in ("csv", "md", "tex")}
    assert f"'{HOSTILE}" in read["csv"]
    assert r"\<script\>alert(1)\</script\> 50% a\_b\|c" in read["md"]
    assert r"\textgreater{} 50\% a\_b\textbar{}c &" in read["tex"]
    page = (compared.directory / "report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page and "P00" not in page


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_latex_table_compiles(compared):
    rows = [[name, "-0.1"] for name in ("[a] & {b} #1 $ ~ ^ \\", "*naïve", "λ ≥ 0.1, β")]
    tables = (compared.directory / "comparison.tex").read_text()
    tables += as_latex([Block("OS_1", ["Model", "C"], rows)], "95%")
    start = r"\documentclass{article}\usepackage{booktabs,adjustbox}\begin{document}"
    Path("paper.tex").write_text(start + tables + r"\end{document}", "utf-8")
    latex = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "paper.tex"], capture_output=True
    )
    assert latex.returncode == 0, latex.stdout


def test_endpoints_on_two_devices_give_what_one_does(cohort, study, compared):
    table = portable_table(cohort)
    table = save_table(table.assign(relapse=table["time"][::-1].to_numpy()))
    layer = {"compare": STUDY | {"endpoints": {"OS": {}, "DFS": {"time": "relapse"}}}}
    options = {"data.table": table, "trainer.devices": 2}
    both = survbind.compare(study, layer, overrides=options).metrics
    assert both["OS"] == compared.metrics[""]
    relapses = pd.read_csv("runs/compare/predictions.csv").query("endpoint == 'DFS'")
    expected = pd.read_csv(table).set_index("patient_id")["relapse"]
    np.testing.assert_array_equal(relapses["time"], expected[relapses["patient_id"]])


def test_a_finished_comparison_is_kept_and_its_config_repeats_it(compared, capsys):
    config = str(compared.directory / "config.yaml")
    assert main(["compare", "--config", config]) == 2
    assert "finished run" in capsys.readouterr().err
    assert main(["compare", "--config", config, "--out=again", "--compare.only=[scan only]"]) == 0
    assert capsys.readouterr().out.endswith("Report: again/report.html\n")
    assert pd.read_csv("again/comparison.csv")["model"].tolist() == ["scan only"]


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ({"seed": [0]}, "Did you mean 'seeds'"),
        ({"seeds": 3}, "list of whole numbers"),
        ({"models": ["SurvBind"]}, "name: {settings}"),
        ({"models": {"a": {}, "b": {"modle": {}}}}, "Did you mean 'model'"),
        ({"models": {"a": {}, "b": {"model": {"width": 3}}}}, "The row 'b'.*width"),
        ({"models": {"a": {}, "b": {"data": {"time": "age"}}}}, "The row 'b'"),
        ({"protocol": "fit"}, "No patient is for testing"),
    ],
)
def test_a_bad_row_stops_the_study_before_any_training(study, plan, message, tmp_path):
    with pytest.raises(InputError, match=message):
        survbind.compare(save_yaml(study), {"compare": plan}, out="run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "file", [f for f in sorted(CONFIGS.glob("*.yaml")) if "\n  models:" in f.read_text()], ids=str
)
def test_every_row_of_a_shipped_study_builds(file):
    cohort = CONFIGS / f"{file.name.split('_')[0]}_small.yaml"
    config = Config.parse("compare", [f"-c={cohort}", f"-c={file}", "--data.table=table.csv"])
    rows = Plan.of(config).models.values()
    configs = [Config.parse("crossval", layers=[config.tree(), layer]) for layer in rows]
    assert all(own.model() is not None and own.data().use for own in configs)
    assert len({json.dumps(own.tree()) for own in configs}) == len(rows) > 1


def test_a_difference_is_taken_over_the_folds_in_which_both_rows_have_a_score(compared):
    rows = all_predictions(compared).query("model == 'ours' and seed == 0")
    flat = rows.assign(risk=rows["risk"].where(rows["fold"] != 0, 0))
    gap = compare_models({"ours": [rows], "the same": [flat]})["the same"]["c_index_difference"]
    assert gap == {"value": 0, "low": 0, "high": 0}


def test_a_landmark_and_competing_events_are_as_in_crossval(cohort, study):
    table = portable_table(cohort)
    table.loc[(table["event"] == "0") & (table.index % 4 == 0), "event"] = "2"
    options = {"data.table": save_table(table), "data.landmark": 100, "data.competing_values": [2]}
    alone = survbind.crossval(study, COX, overrides=options)
    both = survbind.compare(study, {"compare": {"models": {"Cox": COX}}}, overrides=options)
    for name in ("c_index", "integrated_brier"):
        assert both.table[name].item() == pytest.approx(alone.metrics[name]["value"])
    early = table["patient_id"][table["time"].astype(float) <= 100].tolist()
    assert pd.read_csv(both.directory / "left_out.csv")["patient_id"].tolist() == early != []
    assert "cause-specific" in (both.directory / "comparison.md").read_text()


def test_every_row_is_scored_at_the_first_rows_default_horizons(cohort, study):
    table = portable_table(cohort)
    table.loc[table["time"].astype(float) > 900, "scan"] = ""
    options = {"data.table": save_table(table), "data.horizons": None, "compare.seeds": [0]}
    rows = all_predictions(survbind.compare(study, COX, {"compare": STUDY}, overrides=options))
    assert rows.filter(like="survival_").notna().all(axis=None)
