import copy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from helpers import CONFIGS, portable_studies, save_table

import survbind
from survbind.encoders import ResNet
from survbind.models import MRANet
from survbind.models.mranet import features
from survbind.radiology.regions import SECTIONS
from survbind.study.layers import read_layer

PREDICTED = ["patient_id", "risk", "survival_20", *SECTIONS, "report"]
STAGES = ["detector", "completer", "image_risk", "reports", "fusion"]


pytestmark = pytest.mark.usefixtures("without_java")


@pytest.fixture(scope="module")
def watched(tmp_path_factory, chest_config):
    """A whole run, with its state after each stage and the images that its backbone saw."""
    seen = {"states": {}, "encoded": 0, "backbones": []}
    train_stage, encode = MRANet._train_stage, features.encode_batch
    copies = tmp_path_factory.mktemp("checkpoints")

    def recording_stage(model, stage, session, snapshot):
        train_stage(model, stage, session, snapshot)
        seen["states"][stage.name], seen["model"] = copy.deepcopy(model.state_dict()), model
        seen[stage.name] = shutil.copy(session.checkpoint, copies / f"{stage.name}.ckpt")

    def counting(network, pixels, boxes):
        seen["encoded"] += len(pixels)
        seen["backbones"].append(network)
        return encode(network, pixels, boxes)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(MRANet, "_train_stage", recording_stage)
        patch.setattr(features, "encode_batch", counting)
        options = {"data.features": tmp_path_factory.mktemp("features"), "trainer.max_epochs": 2}
        seen["run"] = survbind.fit(
            chest_config, out=tmp_path_factory.mktemp("run"), overrides=options
        )
    return seen


@pytest.fixture
def run(watched):
    return watched["run"]


def assert_same(first, second):
    first, second = (table[PREDICTED].reset_index(drop=True) for table in (first, second))
    pd.testing.assert_frame_equal(first, second, rtol=1e-3)


def test_each_stage_keeps_all_that_came_before_bit_for_bit(watched):
    assert list(watched["states"]) == STAGES
    for state in watched["states"].values():
        final = {name: watched["states"]["fusion"][name] for name in state}
        torch.testing.assert_close(final, dict(state), rtol=0, atol=0)


def test_frozen_models_run_once_and_stay_as_they_were(watched, small_resnet, gpt2):
    assert watched["encoded"] == 41
    pretrained = ResNet(str(small_resnet)).load().state_dict()
    torch.testing.assert_close(watched["backbones"][0].state_dict(), pretrained, rtol=0, atol=0)
    language = watched["model"].network.language.network.state_dict()
    original = transformers.GPT2Model.from_pretrained(gpt2).state_dict()
    rounded = {name: original[name].to(weights) for name, weights in language.items()}
    torch.testing.assert_close(language, rounded, rtol=0, atol=0)


def test_a_run_has_boxes_reports_risks_and_controls(run):
    regions = pd.read_csv(run.directory / "regions.csv")
    assert regions.groupby("image").size().tolist() == [29] * len(run.predictions)
    assert ((regions.x1 >= 0) & (regions.x1 < regions.x2) & (regions.x2 <= 64)).all()
    assert regions.regional_risk.between(0, 1).all()
    assert run.predictions.notice.str.contains("Not for diagnosis").all()
    assert {"c_index", "brier_20", "iou_spine", "distinct_reports"} <= set(run.metrics)
    assert {"bleu_4", "bleu_4_constant", "rules_f1_shuffled"} <= set(run.metrics)

    evaluated = survbind.evaluate(run.directory / "predictions.csv")
    evaluated |= survbind.evaluate(run.directory / "regions.csv")
    values = {name: metric["value"] for name, metric in run.metrics.items()}
    assert {name: metric["value"] for name, metric in evaluated.items()} == pytest.approx(values)


def test_prediction_is_the_same_without_reports_outcomes_or_other_patients(run, chests):
    table = portable_studies(chests).query("split == 'test'")
    bare = table.drop(columns=["findings", "impression", "time", "event", "split"])
    assert_same(
        survbind.predict(run.directory, save_table(bare), "all").predictions, run.predictions
    )
    one = survbind.predict(run.directory / "model", save_table(bare.tail(1)), "one")
    assert_same(one.predictions, run.predictions.tail(1))


def test_one_image_with_no_table_gets_a_report(run):
    first = run.predictions.iloc[0]
    table = Path(read_layer(run.directory / "config.yaml")["data"]["init_args"]["table"])
    alone = survbind.predict(run.directory, table.parent / first.image, "out").predictions
    assert alone.report.tolist() == [first.report]
    assert np.isfinite(alone.risk).all()


def test_a_second_hospital_with_no_reports_or_boxes_is_scored(run, chests):
    table = portable_studies(chests).drop(columns=["findings", "impression", "split"])
    table.loc[:2, "image"] = ""
    table["patient_id"] = "elsewhere " + table["patient_id"]
    tested = survbind.test(run.directory, save_table(table), "out")
    assert tested.record["scored"]["patients"] == 41
    assert not {"bleu_4", "iou"} & set(tested.metrics)
    assert tested.predictions.report[:3].eq("").all()


def test_resuming_after_a_stage_gives_the_same_run(watched, chest_config):
    options = {"ckpt_path": watched["image_risk"], "trainer.max_epochs": 2}
    assert_same(
        survbind.fit(chest_config, overrides=options).predictions, watched["run"].predictions
    )


@pytest.mark.parametrize(
    ("dropped", "options", "skipped", "metric"),
    [
        ([], {}, STAGES[:2], "bleu_4"),
        (["findings", "impression"], {}, [*STAGES[:2], "reports"], "c_index"),
        (["time", "event"], {}, [*STAGES[:3], "fusion"], "bleu_4"),
        ([], {"data.use": ["clinical"]}, STAGES[:4], "c_index"),
    ],
    ids=["no boxes", "no reports", "no outcomes", "no images"],
)
def test_a_stage_with_no_labels_is_skipped(chests, chest_config, dropped, options, skipped, metric):
    table = save_table(portable_studies(chests).drop(columns=dropped))
    run = survbind.fit(chest_config, overrides={"data.table": table, "data.boxes": None, **options})
    record = run.record["folds"]["test"]
    assert [stage for stage in STAGES if record[stage].startswith("skipped")] == skipped
    assert record["boxes"] == "template"
    assert survbind.test(run.directory).metrics[metric] == run.metrics[metric]


def test_an_earlier_detector_is_reused_and_its_patients_are_reported(
    run, chests, chest_config, caplog
):
    table = portable_studies(chests)
    table.loc[table.split.eq("train").idxmax(), "split"] = "test"
    options = {"data.table": save_table(table), "model.detector_run": run.directory}
    later = survbind.fit(chest_config, overrides=options | {"model.stages": ["fusion"]})
    assert "1 test patients' ids were in the training set of the detector" in caplog.text
    ours, theirs = (pd.read_csv(r.directory / "regions.csv", index_col=0) for r in (later, run))
    np.testing.assert_allclose(ours.x1[theirs.index.unique()], theirs.x1, atol=0.1)


def test_the_papers_recipe_cross_validates(chest_config):
    paper = read_layer(CONFIGS / "mranet_paper.yaml")["model"]["init_args"]
    recipe = {
        "reports": {
            key: paper["reports"][key] for key in ("groups", "slots", "findings", "adapt_head")
        },
        "survival": {key: paper["survival"][key] for key in ("linear", "batch_size")},
    }
    options = {"data.boxes": None, "data.split": None, "data.folds": 2}
    run = survbind.crossval(chest_config, {"model": recipe}, overrides=options)
    assert run.predictions.patient_id.nunique() == 41
    assert pd.read_csv(run.directory / "regions.csv").regional_risk.max() > 0


def test_a_name_in_a_report_cannot_be_written(chests, chest_config, gpt2):
    table = portable_studies(chests)
    table.loc[table.split.eq("train").idxmax(), "impression"] = "Seen by ZQJ."
    options = {"data.table": save_table(table), "data.boxes": None, "model.stages": ["reports"]}
    manifest = read_layer(
        survbind.fit(chest_config, overrides=options).directory / "model/model.json"
    )
    vocabulary = manifest["folds"][0]["plan"]["reports"]["vocabulary"]
    assert not set("ZQJ") & set(transformers.AutoTokenizer.from_pretrained(gpt2).decode(vocabulary))


def test_an_earlier_detector_is_never_overwritten_by_the_run_that_needs_it(run, chest_config):
    shutil.copytree(run.directory, "run")
    options = {"model.detector_run": "run", "overwrite": True}
    with pytest.raises(survbind.InputError, match="would be replaced"):
        survbind.fit(chest_config, out="run", overrides=options)
    assert Path("run/model/model.json").exists()


def test_a_drawn_split_is_the_same_when_the_run_is_tested_again(chests, chest_config):
    table = portable_studies(chests).assign(site=lambda own: own.index // 2)
    options = {"data.table": save_table(table), "data.split": None, "data.group": "site"}
    run = survbind.fit(chest_config, overrides=options | {"data.use": ["clinical"]})
    again = survbind.test(run.directory)
    assert again.predictions.patient_id.tolist() == run.predictions.patient_id.tolist()


def test_mranet_is_compared_with_its_rivals_on_patients_with_several_studies(
    chests, chest_config, bert, monkeypatch
):
    monkeypatch.setattr("survbind.encoders.text.model_folder", lambda name: bert)
    table = portable_studies(chests)
    later = table.index % 5 == 4
    table.loc[later, ["time", "event"]] = ""
    table.loc[later, "patient_id"] = table.patient_id.shift()[later]
    options = {"data.table": save_table(table), "data.boxes": None, "data.split": None}
    options |= {"compare.protocol": "crossval", "data.folds": 9}
    options |= {"compare.only": ["MRANet", "Late fusion, CPH", "Multi-Fuse"]}
    compared = survbind.compare(chest_config, overrides=options)
    assert compared.table.model.tolist() == options["compare.only"]
    assert (compared.table.patients == table.patient_id.nunique()).all()
    assert compared.table.c_index_difference[1:].notna().all()
    assert compared.table.bleu_4.notna().tolist() == [True, False, False]
    rows = pd.read_csv(compared.directory / "predictions.csv")
    assert len(rows) == 3 * len(table)
    assert (rows.groupby("patient_id").fold.nunique() == 1).all()


def test_a_trained_model_follows_the_settings_of_its_decoding(run, chests):
    table = save_table(portable_studies(chests).query("split == 'test'"))
    brief = survbind.predict(run, table, overrides={"model.reports.max_tokens": 1}).predictions
    assert brief.report.str.len().sum() < run.predictions.report.str.len().sum() / 2
