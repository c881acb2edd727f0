import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import config_for, numbers, portable_table, save_table, save_yaml
from safetensors.torch import load_file

import survbind
from survbind import InputError
from survbind.cli.main import main
from survbind.data.modalities.text import count_terms
from survbind.study.trained import Stored


def assert_same(first, second):
    first = numbers(first)
    pd.testing.assert_frame_equal(first, numbers(second).loc[first.index], atol=1e-6, rtol=1e-5)


def test_crossval_predicts_each_patient_once(crossval_run, cohort):
    written = pd.read_csv(crossval_run.directory / "predictions.csv")
    table = pd.read_csv(cohort.table)
    leading = ["patient_id", "fold", "time", "event", "risk", "survival_365", "survival_900"]
    assert list(written.columns[:7]) == leading
    columns = ["patient_id", "time", "event"]
    pd.testing.assert_frame_equal(written[columns], table[columns], check_dtype=False)
    assert (written.survival_365 > written.survival_900).all()
    np.testing.assert_allclose(written.filter(like="attention_").sum(axis=1), 1)
    np.testing.assert_array_equal(written.attention_scan == 0, table.scan.isna())
    assert set(crossval_run.baselines) == {"cox_clinical", "ridge_cox", "cox_missingness"}
    assert crossval_run.metrics["c_index"]["value"] > 0.65


def test_evaluate_gives_the_runs_own_metrics(crossval_run):
    written = json.loads((crossval_run.directory / "metrics.json").read_text())
    assert survbind.evaluate(crossval_run.directory / "predictions.csv") == written


def test_the_saved_config_repeats_the_run_on_a_sorted_table(crossval_run, cohort):
    table = save_table(portable_table(cohort).sort_values("age"))
    config = crossval_run.directory / "config.yaml"
    again = survbind.crossval(config, out="again", overrides={"data.table": table})
    assert_same(again.predictions, crossval_run.predictions)


@pytest.mark.parametrize("run", ["crossval_run", "fit_run"])
def test_a_reloaded_run_reproduces_its_predictions(run, request):
    run = request.getfixturevalue(run)
    again = survbind.test(run.directory, out="again")
    assert_same(run.predictions, again.predictions)
    assert again.predictions.fold.equals(run.predictions.fold)
    for name, metrics in run.baselines.items():
        assert again.baselines[name]["c_index"] == metrics["c_index"]


def test_a_checkpoint_predicts_as_its_run_does(fit_run):
    checkpoint = fit_run.directory / "checkpoints/last.ckpt"
    config = fit_run.directory / "config.yaml"
    assert main(["test", "--config", str(config), "--ckpt_path", str(checkpoint)]) == 0
    assert_same(fit_run.predictions, pd.read_csv("runs/test/predictions.csv"))


def test_a_prediction_does_not_depend_on_who_else_is_in_the_table(crossval_run, cohort, bert):
    table = portable_table(cohort).drop(columns=["time", "event"])
    everyone = survbind.predict(crossval_run.directory, save_table(table), "all")
    assert everyone.predictions.time.isna().all()
    shutil.copytree(crossval_run.directory / "model", "shared_model")
    with pytest.raises(InputError, match="Put it there"):
        survbind.predict("shared_model", "table.csv")
    shutil.copytree(bert, bert.name)
    for rows in ([7], [90, 3, 41]):
        few = survbind.predict("shared_model", save_table(table.iloc[rows]))
        assert_same(few.predictions, everyone.predictions)
    assert not list(Path("shared_model").rglob("*.csv"))


def test_crossval_exports_the_model_that_fit_makes_of_everyone(crossval_run, config):
    everyone = survbind.fit(config).directory
    for name in ("weights-0.safetensors", "baselines-0.safetensors"):
        assert (crossval_run.directory / "model" / name).read_bytes() == (
            everyone / "model" / name
        ).read_bytes()
    assert len(list((crossval_run.directory / "model").iterdir())) == 3


def test_whole_modalities_may_be_absent(crossval_run, cohort, caplog):
    table, gone = portable_table(cohort), ["slide", "report", "age", "sex", "stage"]
    run = crossval_run.directory
    dropped = survbind.predict(run, save_table(table.drop(columns=gone)), "dropped")
    assert "no patient has 'slide'" in caplog.text
    emptied = survbind.predict(run, save_table(table.assign(**dict.fromkeys(gone, ""))), "emptied")
    unused = survbind.predict(run, out="unused", overrides={"data.use": ["scan", "notes"]})
    assert_same(dropped.predictions, emptied.predictions)
    assert_same(dropped.predictions, unused.predictions)
    nothing = table.patient_id[(table.scan == "") & (table.notes == "")]
    assert pd.read_csv("dropped/left_out.csv").patient_id.tolist() == nothing.tolist()


def test_new_data_that_does_not_match_the_model_is_refused(fit_run, cohort):
    table = portable_table(cohort)
    with pytest.raises(InputError, match="no column 'sex'"):
        survbind.predict(fit_run.directory, save_table(table.drop(columns="sex")), "out")
    np.save("wide.npy", np.ones((2, 20)))
    with pytest.raises(InputError, match="width 20, but the model was trained on width 12"):
        survbind.predict(fit_run.directory, save_table(table.assign(slide="wide.npy")), "out")
    with pytest.raises(InputError, match="weights and settings that encoded 'report'"):
        other = {"data.modalities.report.encoder.pooling": "first"}
        survbind.predict(fit_run.directory, out="out", overrides=other)


def test_testing_on_training_patients_warns(fit_run, cohort, caplog):
    table = portable_table(cohort).drop(columns="split")
    survbind.test(fit_run.directory, save_table(table), "out")
    assert (
        f"{len(table) - len(fit_run.predictions)} of these 151 ids were in training" in caplog.text
    )
    assert "were in training" in Path("out/report.html").read_text()


def test_validate_scores_the_inner_split_or_the_users_own(fit_run, cohort, config):
    table = portable_table(cohort)
    inner = survbind.validate(fit_run.directory, out="inner").predictions
    assert inner.patient_id.tolist() == table.patient_id[table.split == "train"].tolist()

    table.loc[:29, "split"] = "Val"
    run = survbind.fit(config, overrides={"data.table": save_table(table), "data.split": "split"})
    own = survbind.validate(run.directory).predictions
    assert own.patient_id.tolist() == table.patient_id[:30].tolist()
    assert not Stored(run.directory / "private").roster.saw(own.patient_id).any()


def test_the_model_folder_holds_no_name_id_or_queue(cohort, config):
    table = portable_table(cohort)
    table.loc[:3, "notes"] = "History: Seen with Zebediah Quillfeather."
    table.loc[:3, "sex"] = "Quillfeather"
    run = survbind.fit(config, overrides={"data.table": save_table(table, "secret_cohort.csv")})
    assert run.metrics["c_index"]["value"] is None

    files = list((run.directory / "model").iterdir())
    assert {file.suffix for file in files} == {".json", ".safetensors"}
    content = b"".join(file.read_bytes() for file in files).lower()
    for secret in (b"zebediah", b"quillfeather", b"p000", b"adenocarcinoma", b"secret", b"queue."):
        assert secret not in content
    weights = load_file(run.directory / "model/weights-0.safetensors")
    words = torch.cat([value for name, value in weights.items() if name.endswith(".kept")])
    assert count_terms(["zebediah"]).indices[0] not in words
    assert count_terms(["adenocarcinoma"]).indices[0] in words

    state = torch.load(run.directory / "checkpoints/last.ckpt", weights_only=True)["state_dict"]
    assert all(state[f"alignment.queues.{side}.patients"].ge(0).all() for side in (0, 1))
    assert not any("queues" in name for name in weights)


def test_another_endpoint_is_two_column_names(crossval_run, cohort, config):
    table = portable_table(cohort).rename(columns={"time": "dfs_days", "event": "relapsed"})
    options = {"data.table": save_table(table), "data.time": "dfs_days", "data.event": "relapsed"}
    assert_same(survbind.crossval(config, overrides=options).predictions, crossval_run.predictions)


def test_only_patients_with_the_named_modalities_are_scored(crossval_run, cohort, config):
    result = survbind.crossval(config, overrides={"data.score_with": ["slide", "report"]})
    both = pd.read_csv(cohort.table)[["slide", "report"]].notna().all(axis=1)
    assert_same(result.predictions, crossval_run.predictions)
    assert result.metrics == survbind.evaluate(save_table(crossval_run.predictions[both]))


def test_nothing_is_overwritten_unasked(cohort):
    config = config_for(cohort.table, epochs=1)
    survbind.fit(config, out="run", overrides={"data.split": "split"})
    with pytest.raises(InputError, match="finished run"):
        survbind.fit(config, out="run")
    with pytest.raises(InputError, match="holds the model itself"):
        survbind.predict("run", out="run", overrides={"overwrite": True})
    with pytest.raises(InputError, match="no column 'nope'"):
        survbind.fit(config, out="run", overrides={"overwrite": True, "data.time": "nope"})
    assert Path("run/predictions.csv").exists()
    survbind.fit(config, out="run", overrides={"overwrite": True})
    assert not Path("run/predictions.csv").exists()
    with pytest.raises(InputError, match="not a run directory"):
        survbind.fit(save_yaml(config, "config.yaml"), out=".", overrides={"overwrite": True})


def test_fit_resumes_from_a_checkpoint_of_the_same_study_only(cohort):
    config = config_for(cohort.table, epochs=1)
    survbind.fit(config, out="first")
    options = {"ckpt_path": "first/checkpoints/last.ckpt", "trainer.max_epochs": 3}
    survbind.fit(config, out="second", overrides=options)
    steps = [
        torch.load(f"{run}/checkpoints/last.ckpt")["global_step"] for run in ("first", "second")
    ]
    assert steps == [3, 9]
    with pytest.raises(InputError, match="other data or model settings"):
        survbind.fit(config, overrides=options | {"data.split": "split"})


def test_a_newer_or_damaged_model_is_refused(fit_run):
    manifest = shutil.copytree(fit_run.directory / "model", Path("model")) / "model.json"
    Path("model/weights-0.safetensors").write_bytes(b"")
    with pytest.raises(InputError, match="not a whole model"):
        survbind.predict("model")
    manifest.write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match=r"format version 99.*Upgrade"):
        survbind.predict("model")
