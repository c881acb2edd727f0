"""`model/` says nothing about any one patient, whatever the kind of model."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from chest.conftest import chest_config, chests, gpt2, small_resnet, without_java  # noqa: F401
from helpers import (
    columns_config,
    config_for,
    of_class,
    portable_studies,
    portable_table,
    save_table,
    simulated_table,
    verdict,
)
from safetensors.numpy import load_file

import survbind
from survbind import InputError
from survbind.data.modalities.columns import _category_code
from survbind.study.layers import merge
from survbind.synthetic import generate_chest_cohort

pytestmark = pytest.mark.usefixtures("without_java")
COHORT_MODELS = {
    "SurvBind": {},
    "MMD": {"components": None},
    "HGCN": {"width": 8},
    "ShaSpec": {"width": 8},
    "Cox": {},
}
CHEST_MODELS = ["MRANet", "MultiFuse", "ImageOnly", "forest", "cph", "mlp"]
RARE = "erdheim-chester disease"


@pytest.fixture(scope="module")
def more_chests(tmp_path_factory):
    return generate_chest_cohort(tmp_path_factory.mktemp("more_chests"), patients=80, size=48)


@pytest.fixture
def study(request, cohort, bert):
    """A table with one rare diagnosis and tied times, and a config of the named model."""
    name = request.param
    if name in COHORT_MODELS:
        table, config = portable_table(cohort), config_for("table.csv", bert)
        config["model"] = of_class(f"models.{name}", **COHORT_MODELS[name])
    else:
        table = portable_studies(request.getfixturevalue("more_chests"))
        config = request.getfixturevalue("chest_config")
        settings = {"table": "table.csv", "split": None, "folds": 2, "boxes": None}
        config = merge(config, {"data": settings})
        encoders = {key: config["model"]["init_args"][key] for key in ("backbone", "text_encoder")}
        if name == "MRANet":
            boxes = request.getfixturevalue("more_chests").table.parent / "boxes.csv"
            config = merge(config, {"data": {"boxes": str(boxes)}})
        elif name == "ImageOnly":
            config["model"] = of_class("models.ImageOnly", backbone=encoders["backbone"], width=8)
        elif name == "MultiFuse":
            config["model"] = of_class("models.MultiFuse", **encoders)
        else:
            config["model"] = of_class("models.LateFusion", learner=name, **encoders)
    table.loc[3, "sex"] = RARE
    table.loc[table.index % 4 == 0, ["time", "event"]] = [table.time[0], "0"]
    return table, config


def files_of(run):
    return {file.name: file.read_bytes() for file in (run.directory / "model").iterdir()}


def arrays_of(run):
    files = sorted((run.directory / "model").glob("*.safetensors"))
    return {f"{file.stem}/{k}": v for file in files for k, v in load_file(file).items()}


@pytest.mark.parametrize("study", [*COHORT_MODELS, *CHEST_MODELS], indirect=True)
def test_no_id_rare_category_event_time_or_path_shapes_a_model(study, tmp_path):
    table, config = study
    save_table(table)
    run = survbind.crossval(config)
    files, arrays = files_of(run), arrays_of(run)

    # Other ids, in another order, and another rare diagnosis: not one byte differs.
    others = np.random.default_rng(0).permutation(len(table)) + 4_810_000
    save_table(table.assign(patient_id=others).replace(RARE, "whipple disease")[::-1])
    assert files_of(survbind.crossval(config)) == files

    manifest = files["model.json"].decode()
    assert len(json.loads(manifest)["folds"]) == 1 and len(files) == 3
    assert len(re.findall(r"[0-9a-f]{16,}", manifest)) < 8  # the encoders' fingerprints
    assert str(tmp_path.parent.parent) not in manifest
    code = _category_code(RARE)
    assert str(code) not in manifest and not any((own == code).any() for own in arrays.values())

    times = table.time[table.event == "1"].astype(float).value_counts()
    edges = [own[1:] for name, own in arrays.items() if name.endswith("edges")]
    assert edges and not np.isin(np.concatenate(edges), times.index[times < 5]).any()


@pytest.mark.parametrize("model", COHORT_MODELS)
def test_no_difference_of_stored_means_is_a_patients_vector(model):
    """Twelve patients have an MRI, and one of them has two vectors in it."""
    table, random = simulated_table(200).assign(mri=""), np.random.default_rng(1)
    bags = [random.standard_normal((1 + (row == 0), 40)).astype(np.float32) for row in range(12)]
    for row, bag in enumerate(bags):
        np.save(f"{row}.npy", bag)
        table.loc[row, "mri"] = f"{row}.npy"
    config = columns_config(save_table(table), clinical={"numeric": ["ldh"]})
    config["data"]["modalities"]["mri"] = of_class("data.Features", column="mri")
    config["model"] = of_class(f"models.{model}", **COHORT_MODELS[model])
    run = survbind.crossval(config, overrides={"trainer.max_epochs": 2})
    assert_one_mean(arrays_of(run), np.array([bag.mean(axis=0) for bag in bags]))


def assert_one_mean(arrays, vectors):
    """Every stored centre of these patients' `vectors` is the mean of them all."""
    centres = [
        own / arrays[name.replace("centre", "scale")] if "term" in name else own
        for name, own in arrays.items()
        if name.endswith(".centre") and own.shape == vectors.shape[1:]
    ]
    assert len(centres) >= 2
    np.testing.assert_allclose(centres, [vectors.mean(axis=0)] * len(centres), atol=1e-4)
    # Nor is there a linear fit to each four fifths of them.
    fits = [own for name, own in arrays.items() if re.search(r"terms\.\d+\.weights", name)]
    assert fits and all(own.shape[1] == 1 for own in fits)


@pytest.mark.parametrize("study", CHEST_MODELS, indirect=True)
def test_a_chest_models_means_are_all_of_the_same_patients(study):
    table, config = study
    save_table(table)
    arrays = arrays_of(survbind.fit(config))
    of_images = [
        own for name, own in arrays.items() if name.endswith(".centre") and len(own) == 512
    ]
    np.testing.assert_allclose(of_images, [of_images[0]] * len(of_images), atol=1e-4)
    clinical = [
        own for name, own in arrays.items() if re.search(r"(encoder|records)\.centre", name)
    ]
    assert len({own.tobytes() for own in clinical if own.any()}) <= 1


def test_nothing_stored_is_one_patients_value_or_rests_on_a_few():
    table = simulated_table(201).assign(flag=[1] * 3 + [0] * 198)
    table["age"] = np.random.default_rng(0).normal(60, 10, 201)
    table.loc[:1, "stage"] = "IV"
    columns = {"numeric": ["age", "flag"], "categorical": ["stage"]}
    columns["codes"] = {"stage": {"IV": "III", "I": "early"}}
    run = survbind.fit(columns_config(save_table(table), clinical=columns))
    arrays = arrays_of(run)
    stored = np.concatenate([own.ravel() for own in arrays.values()]).astype(np.float32)
    assert not np.isin(table.age.astype(np.float32), stored).any()
    assert arrays["weights-0/linear.terms.0.encoder.scale"].astype(bool).tolist() == [True, False]
    manifest = files_of(run)["model.json"].decode()
    assert '"IV"' not in manifest and '"early"' in manifest

    # The run still knows the rare code, and a copy of the model refuses it.
    new = save_table(table[:3].assign(patient_id=["a", "b", "c"]), "new.csv")
    assert len(survbind.predict(run, new).predictions) == 3
    with pytest.raises(InputError, match="'IV' is a category"):
        survbind.predict(shutil.copytree(run.directory / "model", "copy"), new)


def test_a_test_patient_leaves_no_trace_in_the_model():
    table = simulated_table().assign(split=["test"] * 60 + ["train"] * 240)
    config = columns_config("table.csv", clinical={"numeric": ["ldh"], "categorical": ["stage"]})
    config["data"]["split"] = "split"
    save_table(table)
    before = files_of(survbind.fit(config))
    table.loc[:9, ["ldh", "stage", "time"]] = [4000, "IV", 30_000]
    save_table(table)
    assert files_of(survbind.fit(config)) == before


class TestOverlap:
    CONFIG = columns_config("table.csv", clinical={"numeric": ["ldh"], "categorical": ["stage"]})

    @pytest.fixture
    def table(self):
        save_table(table := simulated_table())
        return table

    def test_a_model_on_its_own_says_that_it_cannot_check(self, table, caplog):
        run = survbind.crossval(self.CONFIG)
        copy = shutil.copytree(run.directory / "model", "copy")
        for model in (copy, run.directory / "model"):
            assert "cannot check whether these" in verdict(survbind.test(model, "table.csv"))
        assert "cannot check" in caplog.text

    def test_a_saved_copy_of_the_table_is_scored_by_the_folds(self, table):
        run = survbind.crossval(self.CONFIG)
        more = pd.concat([table[::-1].assign(comment="checked"), simulated_table(40, seed=1)])
        again = survbind.test(run, save_table(more, "copy.csv")).predictions.set_index("patient_id")
        own = again.loc[table.patient_id]
        np.testing.assert_allclose(own.risk, run.predictions.risk, rtol=1e-6)
        assert own.fold.tolist() == run.predictions.fold.tolist()
        assert (again.fold == "test").sum() == 40

        folder = survbind.explain(run, "copy.csv", patients=table.patient_id[0])
        explained = pd.read_csv(folder / "explanations.csv")
        assert explained.risk.item() == pytest.approx(run.predictions.risk[0])

    def test_training_patients_are_not_scored_though_followed_for_longer(self, table):
        run, new = survbind.fit(self.CONFIG), simulated_table(100, seed=1)
        mixed = pd.concat([table[:50].assign(time=table.time + 30), new])
        tested = survbind.test(run, save_table(mixed, "mixed.csv"))
        assert tested.predictions.patient_id.tolist() == new.patient_id.tolist()
        assert len(pd.read_csv(tested.directory / "left_out.csv")) == 50
        assert "50 of these 150 ids were in training" in verdict(tested)

    def test_another_hospital_with_the_same_ids_is_scored_whole(self, table):
        run = survbind.crossval(self.CONFIG)
        other = simulated_table(seed=1).assign(patient_id=table.patient_id)
        tested = survbind.test(run, save_table(other, "other.csv"))
        assert tested.predictions.fold.tolist() == ["test"] * 300
        assert "300 of the scored ids were in training" in verdict(tested)
