import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CONFIGS, numbers, of_class, save_table
from safetensors.torch import load_file
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

import survbind
from survbind.models.baselines.chest_forest import SurvivalForest
from survbind.study.config import Config
from survbind.study.layers import interpolate, merge, read_layer

CLASSES = {
    "LateFusion": "models.baselines.chest_late_fusion.LateFusion",
    "MultiFuse": "models.baselines.chest_multi_fuse.MultiFuse",
    "ImageOnly": "models.baselines.chest_image.ImageOnly",
}


@pytest.fixture(scope="module")
def rival(gappy, chest_config, small_resnet, bert):
    def config(name, **settings):
        settings["backbone"] = of_class("encoders.ResNet", model=str(small_resnet))
        if name != "ImageOnly":
            settings["text_encoder"] = of_class("encoders.TransformersText", model=str(bert))
        return {
            "data": merge(chest_config["data"], {"table": str(gappy[0].table), "boxes": None}),
            "model": of_class(CLASSES[name], **settings),
            "trainer": {"accelerator": "cpu"},
        }

    return config


def beside_truth(run, gappy):
    return run.predictions[["patient_id", "risk"]].merge(gappy[1])


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *(("LateFusion", {"learner": learner}) for learner in ("forest", "cph", "mlp")),
        ("MultiFuse", {}),
    ],
    ids=["forest", "cph", "mlp", "multi-fuse"],
)
def test_a_rival_learns_with_gaps_and_predicts_alike_from_its_folder(rival, gappy, name, settings):
    run = survbind.fit(rival(name, **settings))
    tested = beside_truth(run, gappy)
    # Either of the two sources of risk alone reaches about 0.7, or less with a seventh missing.
    assert spearmanr(tested.risk, tested.truth).statistic > 0.7

    files = list((run.directory / "model").iterdir())
    assert {file.suffix for file in files} == {".json", ".safetensors"}
    assert not any(word in f.read_bytes() for f in files for word in (b"P00001", b"opacity"))
    few = tested.drop(columns=["risk", "time", "event", "split"]).head(7)
    again = survbind.predict(run.directory / "model", save_table(few), "few").predictions
    pd.testing.assert_frame_equal(numbers(again), numbers(run.predictions).head(7), rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "settings", "columns"),
    [
        ("LateFusion", {"modalities": ["report"]}, "findings"),
        ("MultiFuse", {"modalities": ["report"]}, "findings"),
        ("ImageOnly", {"width": 32}, "image"),
    ],
)
def test_one_modality_alone_finds_the_lesion_and_sees_nothing_else(
    rival, gappy, name, settings, columns
):
    tested = beside_truth(survbind.fit(rival(name, **settings)), gappy)
    given = tested[tested[columns] != ""]
    assert spearmanr(given.risk, given.lesion).statistic > 0.5
    assert np.ptp(tested.risk[tested[columns] == ""]) < 1e-6


def test_late_fusion_gives_no_weight_to_a_modality_that_it_can_only_memorise(rival, gappy):
    table = gappy[1].assign(image=np.random.default_rng(0).permutation(gappy[1].image))
    config = rival("LateFusion", learner="forest", modalities=["image", "clinical"])
    run = survbind.crossval(
        config, overrides={"data.table": save_table(table), "data.split": None, "data.folds": 2}
    )
    clinical = run.baselines["cox_clinical"]["c_index"]["value"]
    assert run.metrics["c_index"]["value"] > clinical - 0.04


def test_multi_fuses_network_learns_the_lesion_from_the_report_alone(rival, gappy):
    survival = {"linear": False, "batch_size": 32, "learning_rate": 2e-3}
    run = survbind.fit(rival("MultiFuse", modalities=["report"], survival=survival))
    tested = beside_truth(run, gappy).query("findings != ''")
    assert roc_auc_score(tested.lesion, tested.risk) > 0.8


def test_a_tuned_backbone_starts_as_the_frozen_one_and_is_saved(rival, gappy, small_resnet):
    table = gappy[1].query("image != ''")
    table = table.head(18).assign(split=["train"] * 16 + ["val", "test"])
    options = {"data.table": save_table(table), "trainer.limit_train_batches": 2}

    def fit(**settings):
        config = rival("ImageOnly", width=8, epochs=1, batch_size=4, **settings)
        return survbind.fit(config, overrides=options)

    frozen, tuned = fit(), fit(tuned=True, backbone_learning_rate=1e-9)
    assert tuned.predictions.risk.item() == pytest.approx(frozen.predictions.risk.item(), rel=0.01)
    saved = load_file(tuned.directory / "model/weights-0.safetensors")
    pretrained = load_file(small_resnet / "model.safetensors")
    moved = {
        name: not torch.equal(saved[f"network.tuned.{name}"], pretrained[name])
        for name in ("conv1.weight", "bn1.running_mean")
    }
    assert moved == {"conv1.weight": True, "bn1.running_mean": False}
    assert survbind.test(tuned.directory).predictions.risk.item() == tuned.predictions.risk.item()


def test_a_rival_with_nothing_to_learn_from_is_refused(rival, gappy):
    table = save_table(gappy[1].drop(columns=["findings", "impression"]))
    with pytest.raises(survbind.InputError, match="who have one of: report"):
        survbind.fit(rival("LateFusion", modalities=["report"]), overrides={"data.table": table})


def test_a_tree_equals_scikit_survivals():
    trees = pytest.importorskip("sksurv.tree")
    random = np.random.default_rng(0)
    values, new = random.standard_normal((2, 150, 4)).astype(np.float32)
    values[:, 3], new[:, 3] = values[:, 3].round(), new[:, 3].round()
    time = np.ceil(9 * random.exponential(size=150) / np.exp(values[:, 0] - values[:, 3]))
    event = random.random(150) < 0.7
    outcomes = np.rec.fromarrays([event, time])
    theirs = trees.SurvivalTree(min_samples_leaf=9).fit(values, outcomes)
    ours = SurvivalForest(trees=1, leaf=9, cuts=150, neighbours=1)
    ours.fit(values, time, event, random, share=1, tried=4)
    assert theirs.tree_.n_leaves > 8
    np.testing.assert_allclose(ours(new), theirs.predict(new))


@pytest.mark.parametrize(
    "study", ["ablations", "backbones", "comparison", "prior", "single_modality"]
)
def test_each_row_of_a_study_is_a_model_with_the_cohorts_backbone(study):
    cohort = read_layer(CONFIGS / "mranet_small.yaml")
    cohort["data"]["init_args"]["table"] = "studies.csv"
    layers = interpolate(tree := cohort | read_layer(CONFIGS / f"mranet_{study}.yaml"), tree)
    for name, layer in layers["compare"]["models"].items():
        backbone = Config.parse("fit", layers=[cohort, layer]).model().network.settings.backbone
        assert study == "prior" or backbone.model == "timm/resnet18.a1_in1k", name
