"""No small fold sways a metric or a horizon."""

import numpy as np
import pandas as pd
import pytest
from helpers import columns_config, save_table, simulated_table, tied_outcomes, verdict
from lifelines.utils import concordance_index

import survbind
from survbind.metrics.comparison import compare_models


def sites(*sizes):
    tables = [
        tied_outcomes(size, seed).assign(fold=f"site {seed}") for seed, size in enumerate(sizes)
    ]
    return pd.concat(tables, ignore_index=True).rename_axis("patient_id").reset_index()


def c_index(table):
    return concordance_index(table.time, -table.risk, table.event)


def test_a_fold_of_two_changes_no_metric_or_horizon():
    large = sites(150, 150)
    tiny = large[:2].assign(patient_id=[-1, -2], fold="tiny", time=[1, 2], event=True, risk=[0, 1])
    expected, found = (survbind.evaluate(own, 50) for own in (large, pd.concat([large, tiny])))
    for name in (name for name in expected if name != "log_rank_p"):
        # The null model is one curve of all the patients.
        tolerance = 1e-3 if "null" in name else 1e-12
        assert found[name]["value"] == pytest.approx(expected[name]["value"], abs=tolerance)
        assert found[name].get("horizon") == expected[name].get("horizon")
        assert "fold tiny is left out" in found[name]["reason"]

    compared = compare_models({"ours": [pd.concat([large, tiny])]}, resamples=0)
    assert compared["ours"]["c_index"]["value"] == pytest.approx(expected["c_index"]["value"])


def test_unlike_folds_count_by_their_events_and_like_ones_equally():
    for table, weighted in ((sites(300, 12, 40), True), (sites(100, 120, 90), False)):
        folds = table.groupby("fold")
        each, events = [c_index(own) for _, own in folds], folds.event.sum()
        expected = np.average(each, weights=events if weighted else None)
        assert survbind.evaluate(table, 0)["c_index"]["value"] == pytest.approx(expected)


def test_a_small_fold_with_short_follow_up_shortens_no_horizon():
    table = sites(300, 25)
    table.loc[table.fold == "site 1", "time"] /= 10
    assert survbind.evaluate(table, 0)["integrated_brier"]["horizon"] == 15


def test_many_small_sites_are_all_scored():
    table = sites(*[8] * 20)
    assert "too small" not in survbind.evaluate(table, 0)["c_index"].get("reason", "")


def test_the_page_names_the_fold_and_hides_its_outcomes():
    table = simulated_table().assign(site=["north"] * 149 + ["south"] * 149 + ["island"] * 2)
    config = columns_config(save_table(table), clinical={"numeric": ["ldh"]})
    run = survbind.crossval(config, overrides={"data.fold": "site"})
    assert "Fold island: too small to score" in verdict(run)
    assert run.analysis["folds"] == {
        name: {"patients": 149, "events": None} for name in ("north", "south")
    }
    assert run.analysis["over_time"]["time"][-1] > 1000
