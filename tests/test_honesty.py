"""Nothing that is fitted sees a test patient, and the default is right about a known truth."""

import numpy as np
import pandas as pd
import pytest
from helpers import config_for, numbers, portable_table, save_table

import survbind
from survbind.synthetic import generate_cohort


@pytest.mark.parametrize("linear", [True, False])
def test_a_test_fold_changes_nothing_that_predicts_it(cohort, config, linear):
    table = portable_table(cohort)
    table["fold"] = np.arange(len(table)) % 2
    options = {"data.table": "table.csv", "data.fold": "fold", "model.linear": linear}
    save_table(table)
    before = survbind.crossval(config, overrides=options).predictions

    # All of the fold's outcomes change, and so do the inputs of half of its patients.
    tested, edited = table["fold"] == 0, np.arange(len(table)) % 4 == 0
    table.loc[tested, "time"] = table.loc[tested, "time"].astype(int) * 7
    table.loc[tested, "event"] = 1 - table.loc[tested, "event"].astype(int)
    table.loc[edited, ["age", "stage", "notes", "scan"]] = ["300", "V", "History: new words", ""]
    save_table(table)
    after = survbind.crossval(config, overrides=options).predictions

    kept = tested & ~edited
    pd.testing.assert_frame_equal(numbers(after[kept]), numbers(before[kept]), atol=1e-6, rtol=1e-6)
    assert after.risk_group[kept].equals(before.risk_group[kept])
    assert not np.allclose(after.risk[~tested], before.risk[~tested])


def test_shuffled_outcomes_score_one_half(bert):
    cohort = generate_cohort("cohort", patients=900, tiles=8)
    table = portable_table(cohort)
    table[["time", "event"]] = table[["time", "event"]].sample(frac=1, random_state=0).to_numpy()
    c_index = survbind.crossval(config_for(save_table(table), bert, epochs=8)).metrics["c_index"]
    assert c_index["value"] == pytest.approx(0.5, abs=0.045)


@pytest.mark.parametrize("model", [{}, {"linear": False, "objective": {"warm_up": False}}])
def test_mean_survival_is_within_three_points_of_the_truth(bert, model):
    """The second model leans wholly on the network, with pseudo-labels at full weight."""
    truth = generate_cohort("cohort", patients=2000, tiles=8)
    config = config_for(truth.table, bert, epochs=10)
    horizons = [200, 700, 1300]
    result = survbind.crossval(config, {"model": model}, overrides={"data.horizons": horizons})
    assert 0.6 < 1 - result.predictions["event"].mean() < 0.7
    for horizon in horizons:
        predicted = result.predictions[f"survival_{horizon}"]
        assert predicted.mean() == pytest.approx(truth.survival(horizon).mean(), abs=0.03)
        assert result.metrics[f"calibration_slope_{horizon}"]["value"] == pytest.approx(1, abs=0.25)
    assert result.baselines["ridge_cox"]["c_index_difference"]["value"] > -0.02 + 0.015 * (
        not model
    )


def test_the_default_beats_ridge_cox_when_the_signal_lies_in_a_few_tiles(bert):
    truth = generate_cohort("cohort", patients=1000, signal="focal")
    result = survbind.crossval(config_for(truth.table, bert, epochs=30))
    assert result.baselines["ridge_cox"]["c_index_difference"]["value"] >= 0.05
    for horizon in (365, 900):
        predicted = result.predictions[f"survival_{horizon}"].mean()
        assert predicted == pytest.approx(truth.survival(horizon).mean(), abs=0.03)


def test_missingness_that_predicts_the_outcome_is_reported(cohort, config, caplog):
    table = portable_table(cohort)
    table.loc[table["event"] == "1", "notes"] = ""
    result = survbind.crossval(config, overrides={"data.table": save_table(table)})
    assert result.baselines["cox_missingness"]["c_index"]["low"] > 0.6
    assert "predicts the outcome by itself" in caplog.text
