"""Predicted survival against simulated truths, through `fit` and then `predict`."""

import numpy as np
import pandas as pd
import pytest
from helpers import columns_config, of_class, save_table
from safetensors.numpy import load_file

import survbind

DAYS_IN = {"days": 1, "months": 365.25 / 12, "years": 365.25}
CUMULATIVE_HAZARDS = {
    "proportional": lambda t, arm, x: (t / 1200) ** 1.2 * np.exp(0.8 * arm + 0.9 * x),
    "crossing": lambda t, arm, x: (t / 1000) ** np.where(arm, 3, 0.5) * np.exp(0.4 * x),
    "fading": lambda t, arm, x: (
        (np.minimum(t, 365) * np.exp(1.5 * arm + 0.9 * x) + np.maximum(t - 365, 0)) / 2000
    ),
}
COLUMNS = {"numeric": ["marker", "noise"], "categorical": ["arm"]}


def simulate(truth, unit, count, random):
    """Times are recorded in whole units, rounded up, as a registry would."""
    arm, marker = random.integers(2, size=count), random.standard_normal(count).round(3)
    reached, early, late = random.exponential(size=count), np.zeros(count), np.full(count, 1e5)
    for _ in range(40):
        middle = (early + late) / 2
        alive = CUMULATIVE_HAZARDS[truth](middle, arm, marker) < reached
        early, late = np.where(alive, middle, early), np.where(alive, late, middle)
    death, end = np.ceil(np.array([late, random.uniform(300, 3000, count)]) / DAYS_IN[unit])
    table = {"arm": np.where(arm, "B", "A"), "marker": marker, "noise": random.random(count)}
    table |= {"time": np.minimum(death, end), "event": (death <= end).astype(int)}
    return pd.DataFrame(table).rename_axis("patient_id").reset_index()


def subgroups(table):
    marker = table.marker
    return [table.arm == "A", table.arm == "B", marker < -0.5, marker > 0.5, marker > 1.28]


def assert_predicts_the_truth(truth, unit, count, config_of):
    random = np.random.default_rng([count, len(truth), len(unit)])
    training, new = (simulate(truth, unit, size, random) for size in (count, 3000))
    horizons = [round(years * 365.25 / DAYS_IN[unit]) for years in (1, 2, 4)]
    run = survbind.fit(config_of(save_table(training), horizons), {"data": {"time_unit": unit}})
    unlabelled = save_table(new.drop(columns=["time", "event"]), "new.csv")
    predicted = survbind.predict(run, unlabelled).predictions

    for horizon in horizons:
        days = horizon * DAYS_IN[unit]
        true = np.exp(-CUMULATIVE_HAZARDS[truth](days, new.arm == "B", new.marker))
        for trained, own in zip(subgroups(training), subgroups(new), strict=True):
            # The standard error of a proportion, among those who would be followed so long.
            followed = trained.sum() * min(1, (3000 - days) / 2700)
            error = np.sqrt(max(true[own].mean() * (1 - true[own].mean()), 0.05) / followed)
            limit = min(3.5 * error, 0.05 if count >= 2000 else 1)
            found = predicted[f"survival_{horizon}"][own].mean()
            assert found == pytest.approx(true[own].mean(), abs=limit)


@pytest.mark.parametrize("count", [500, 2000, 3000])
@pytest.mark.parametrize("unit", DAYS_IN)
@pytest.mark.parametrize("truth", CUMULATIVE_HAZARDS)
def test_each_subgroups_survival_is_within_sampling_error_of_the_truth(truth, unit, count):
    assert_predicts_the_truth(truth, unit, count, lambda *own: columns_config(*own, c=COLUMNS))


@pytest.mark.parametrize(("truth", "unit"), [("crossing", "days"), ("proportional", "years")])
def test_so_is_that_of_the_network_alone(truth, unit):
    def config_of(*own):
        return columns_config(*own, c=COLUMNS) | {"model": {"linear": False}}

    assert_predicts_the_truth(truth, unit, 3000, config_of)


@pytest.mark.parametrize(("truth", "unit"), [("crossing", "days"), ("proportional", "years")])
def test_so_is_that_of_mranet_with_no_images(truth, unit):
    def config_of(table, horizons):
        data = {"table": table, "horizons": horizons, "image": None, **COLUMNS}
        model = of_class("models.MRANet", survival={"epochs": 2})
        return {"data": of_class("data.ChestXrayDataModule", **data), "model": model}

    assert_predicts_the_truth(truth, unit, 3000, config_of)


@pytest.mark.parametrize("model", ["Cox", "MMD"])
def test_rivals_are_right_about_whole_years_too(model):
    def config_of(*own):
        return columns_config(*own, c=COLUMNS) | {"model": of_class(f"models.{model}")}

    assert_predicts_the_truth("proportional", "years", 3000, config_of)


@pytest.mark.parametrize("truth", CUMULATIVE_HAZARDS)
def test_effects_change_over_time_only_where_they_truly_do(truth):
    changes = []
    for seed in range(10):
        table = save_table(simulate(truth, "days", 600, np.random.default_rng(seed)))
        run = survbind.fit(columns_config(table, c=COLUMNS), overrides={"trainer.max_epochs": 1})
        weights = load_file(run.directory / "model/weights-0.safetensors")
        changes.append(len(weights["time_effects.chosen"]) > 0)
    assert sum(changes) <= 1 if truth == "proportional" else sum(changes) >= 9
