"""Every switch, precision and awkward cohort trains to sound predictions that reload."""

import lightning
import numpy as np
import pandas as pd
import pytest
from helpers import CONFIGS, config_for, numbers, of_class, portable_table, save_table

import survbind
from survbind.data import CohortDataModule, Features
from survbind.models import SurvBind
from survbind.study.layers import read_layer
from survbind.synthetic import generate_cohort


def fit(*configs, **options):
    run = survbind.fit(*configs, overrides={"data.split": "split", **options})
    assert np.isfinite(numbers(run.predictions)).all(axis=None)
    again = survbind.test(run.directory).predictions
    pd.testing.assert_frame_equal(numbers(again), numbers(run.predictions))
    return run


@pytest.fixture(scope="module")
def network_alone(tmp_path_factory, cohort):
    config = config_for(cohort.table) | {"model": {"linear": False}}
    out = tmp_path_factory.mktemp("network")
    return config, survbind.fit(config, out=out, overrides={"data.split": "split"}).predictions


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("recalibrate", False),
        ("members", 1),
        ("architecture.components", None),
        ("architecture.instance_width", None),
        ("architecture.bag_attention", None),
        ("architecture.modality_attention", None),
        ("architecture.adapters", False),
        ("objective.likelihood", "discrete"),
        ("objective.intervals", 1),
        ("objective.disambiguation", 0),
        ("objective.warm_up", False),
        ("objective.alignment", 0),
        ("objective.queue", 0),
    ],
)
def test_each_switch_has_an_effect(network_alone, option, value):
    config, default = network_alone
    assert not fit(config, **{f"model.{option}": value}).predictions.risk.equals(default.risk)


def test_mixed_precision_stays_close_to_float32_and_makes_no_ties(network_alone):
    config, default = network_alone
    risk = fit(config, **{"trainer.precision": "bf16-mixed"}).predictions.risk
    assert 0.98 < risk.corr(default.risk) < 1
    assert risk.is_unique


def test_the_papers_recipe_learns(bert):
    cohort = generate_cohort("cohort", patients=500, tiles=8, width=12)
    encoders = {f"data.modalities.{name}.encoder.model": bert for name in ("report", "notes")}
    options = {"data.table": cohort.table, "trainer.max_epochs": 4, **encoders}
    assert fit(CONFIGS / "survbind_paper.yaml", **options).metrics["c_index"]["value"] > 0.6


def test_the_papers_model_applies_to_other_modalities(cohort):
    paper = {"model": read_layer(CONFIGS / "survbind_paper.yaml")["model"]}
    assert fit(config_for(cohort.table), paper).record["folds"]["test"]["linear_weight"] == 0


@pytest.mark.parametrize(
    "edit",
    [
        lambda t: t.assign(stage="", sex="female"),
        lambda t: t.assign(age="60", stage="I", sex=t.patient_id),
        lambda t: t.assign(scan=np.where(t.index < 3, t.scan, "")),
        lambda t: t.assign(scan=t.scan.max(), notes="same", report=""),
        lambda t: t.assign(time=np.where(t.event == "1", t.index % 2, 2)),
        lambda t: t.assign(event=1),
        lambda t: t.assign(event=(t.index < 2).astype(int)),
        lambda t: t.assign(age=np.where(t.index == 4, "1e9", t.age)),
        lambda t: t.head(20),
    ],
    ids=[
        "empty column",
        "constant and unique columns",
        "rare modality",
        "constant modalities",
        "two event times",
        "no censoring",
        "two events",
        "outlier",
        "tiny",
    ],
)
def test_awkward_cohorts(cohort, config, edit):
    predictions = fit(
        config,
        **{"data.table": save_table(edit(portable_table(cohort))), "data.allow_shared_files": True},
    ).predictions
    assert predictions.survival_365.between(0, 1).all()


def test_a_wide_side_table_with_gaps_is_learned_and_may_be_absent_later(cohort):
    table, random = portable_table(cohort), np.random.default_rng(1)
    genes = np.outer(cohort.log_hazard_ratio, random.normal(size=200)) + random.normal(
        size=(151, 200)
    )
    side = (
        pd.DataFrame(genes)
        .mask(random.random(genes.shape) < 0.1)
        .assign(patient_id=table.patient_id)
    )
    save_table(side.sample(frac=0.9, random_state=0), "rna.csv")
    rna = {"data": {"modalities": {"rna": of_class("data.Columns", table="rna.csv")}}}
    run = fit(config_for(save_table(table)), rna)
    truth, without = cohort.log_hazard_ratio[table.split == "test"], fit(config_for(cohort.table))
    fits = [np.corrcoef(result.predictions.risk, truth)[0, 1] for result in (run, without)]
    assert fits[0] > fits[1] + 0.05
    assert survbind.predict(run.directory, cohort.table).predictions.attention_rna.eq(0).all()


def test_too_few_events_stop_the_run_before_training(cohort, config):
    table = save_table(portable_table(cohort).assign(event=0))
    with pytest.raises(survbind.InputError, match="0 events"):
        survbind.crossval(config, overrides={"data.table": table})


def test_a_plain_lightning_trainer_works(cohort):
    data, model = CohortDataModule(cohort.table, {"slide": Features("slide")}), SurvBind()
    trainer = lightning.Trainer(
        max_epochs=2, accelerator="cpu", logger=False, enable_progress_bar=False
    )
    trainer.fit(model, data)
    risk = model.predict(data.patients).risk
    assert (
        np.corrcoef(risk, cohort.log_hazard_ratio[pd.read_csv(cohort.table).slide.notna()])[0, 1]
        > 0.5
    )
