"""The estimates that only the page shows, against other libraries."""

import numpy as np
import pandas as pd
import pytest
from helpers import tied_outcomes
from lifelines import KaplanMeierFitter
from sksurv.metrics import brier_score, concordance_index_censored, cumulative_dynamic_auc
from sksurv.nonparametric import cumulative_incidence_competing_risks
from sksurv.util import Surv

from survbind.metrics import observed
from survbind.metrics.over_time import scores_over_time
from survbind.metrics.scoring import scored_rows
from survbind.metrics.subgroups import score_subgroups, within_folds
from survbind.report.verdict import image_findings, survival_findings
from survbind.study.withholding import score_withheld


@pytest.fixture
def rows():
    table = tied_outcomes(400)
    groups = np.where(table.risk > 0, "high", "low")
    return scored_rows(table.assign(fold=table.index % 2, risk_group=groups))


def pairs(rows, risk="risk"):
    """Concordant and comparable pairs."""
    _, right, wrong, tied, _ = concordance_index_censored(rows.event, rows.time, rows[risk])
    return np.array([right + tied / 2, right + wrong + tied])


def test_kaplan_meier_curves_bands_and_numbers_at_risk_equal_lifelines(rows):
    curves = observed.risk_group_curves(rows, 40)
    at_risk = observed.numbers_at_risk(rows, np.array([1, 4, 9]))
    for group, own in rows.groupby("risk_group"):
        curve, fit = curves[group], KaplanMeierFitter().fit(own.time, own.event)
        expected = fit.survival_function_.join(fit.confidence_interval_).asof(curve["time"])
        assert np.allclose(np.transpose([curve[k] for k in ("value", "low", "high")]), expected)
        assert at_risk[group] == fit.event_table.at_risk[[1.0, 4.0, 9.0]].tolist()


def test_cumulative_incidence_and_its_band_equal_scikit_survival(rows):
    rows["competing"] = rows.event & (rows.index % 3 == 0)
    rows["event"] &= ~rows.competing
    for group, curve in observed.risk_group_curves(rows, 40).items():
        own = rows[rows.risk_group == group]
        times, chances, bands = cumulative_incidence_competing_risks(
            own.event + 2 * own.competing, own.time, conf_type="log-log", var_type="Dinse_Approx"
        )
        steps = np.searchsorted(times, curve["time"], side="right") - 1
        expected = np.vstack([chances[1], bands[1]])[:, steps] * (steps >= 0)
        assert np.allclose([curve[k] for k in ("value", "low", "high")], expected)


def test_a_small_risk_group_hides_both_curves(rows):
    rows["risk_group"] = ["low"] * 3 + ["high"] * (len(rows) - 3)
    assert observed.risk_group_curves(rows, 40) == {}


def test_median_follow_up_is_the_reverse_kaplan_meier_median():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"time": random.uniform(10, 99, 300), "event": random.random(300) < 0.4})
    median = KaplanMeierFitter().fit(rows.time, ~rows.event).median_survival_time_
    assert observed.median_follow_up(rows) == round(median)
    assert observed.median_follow_up(rows.assign(event=True)) is None


@pytest.mark.parametrize("competing", [False, True])
def test_true_probabilities_lie_on_the_diagonal(competing):
    random = np.random.default_rng(0)
    rate = np.exp(random.standard_normal(30_000))
    death, other = random.exponential(1 / rate), random.exponential(1.5, len(rate))
    rows = pd.DataFrame({"time": np.minimum(death, other), "event": death < other})
    rows = rows.assign(survival_1=np.exp(-rate), survival_99=np.exp(-99 * rate))
    bins = observed.calibration_bins(rows.assign(competing=~rows.event) if competing else rows)
    assert list(bins) == ["1"]
    points = pd.DataFrame(bins["1"])
    assert points.patients.tolist() == [3000] * 10
    assert np.allclose(points.predicted, points.value, atol=0.03)
    assert ((points.low < points.value) & (points.value < points.high)).all()


def test_scores_over_time_are_scikit_survivals_averaged_over_folds(rows):
    times = np.array([2.0, 5.5, 11.0, 17.0])
    survival = np.exp(-np.outer(np.exp(rows.risk), times) / 12)
    briers, aucs = [], []
    for own in rows.groupby("fold").indices.values():
        # It cannot weight an event at the last time, which none of these scores uses.
        fold = rows.iloc[own]
        outcomes = Surv.from_arrays(fold.event & (fold.time < 20), fold.time)
        briers.append(brier_score(outcomes, outcomes, survival[own], times)[1])
        aucs.append(cumulative_dynamic_auc(outcomes, outcomes, 1 - survival[own], times)[0])
    scores = scores_over_time(rows, survival, times)
    assert np.allclose([scores["brier"], scores["auc"]], np.mean([briers, aucs], axis=1))


def test_a_subgroup_compares_patients_of_one_fold_only(rows):
    right, comparable = sum(pairs(own) for _, own in rows.groupby("fold"))
    metric = within_folds(rows)
    assert metric["value"] == pytest.approx(right / comparable)
    assert metric["low"] < metric["value"] < metric["high"]
    assert within_folds(rows.assign(risk=rows.risk + 100 * (rows.fold == "1"))) == metric
    assert within_folds(rows.assign(risk=1.0))["value"] == 0.5
    assert within_folds(rows.assign(fold=rows.index), 10)["value"] is None


def test_small_subgroups_are_counted_and_never_named(rows):
    values = np.array(["site 10", "", "site 2"] * 133 + ["Quillfeather"], dtype=object)
    scores = score_subgroups(rows, values, 10)
    assert [group["value"] for group in scores["groups"]] == ["site 2", "site 10", ""]
    assert (scores["small_groups"], scores["small_patients"]) == (1, 1)
    assert all(group["events"] is None for group in scores["groups"])
    assert score_subgroups(rows, rows.index.astype(str).to_numpy(object))["groups"] == []


def test_withholding_is_paired_on_the_patients_who_have_something_left(rows):
    rows["other"] = np.where(rows.index % 5, np.random.default_rng(0).random(len(rows)), np.nan)
    table = pd.DataFrame({"has": True, "risk": rows.other}).sort_index()
    scores = score_withheld(rows, {"slide": table, "unseen": table.assign(has=False)})
    assert list(scores) == ["slide"] and scores["slide"]["patients"] == 320
    folds = rows.dropna().groupby("fold")
    full, less = (np.mean([np.divide(*pairs(f, r)) for _, f in folds]) for r in ("risk", "other"))
    values = [scores["slide"][name]["value"] for name in ("with", "without", "difference")]
    assert values == pytest.approx([full, less, full - less])


def around(value, margin):
    return {"value": value, "low": value - margin, "high": value + margin}


@pytest.mark.parametrize(
    ("gap", "tone", "claim"),
    [
        (0.05, "good", "It adds to the clinical columns."),
        (0.01, "warning", "It adds nothing measurable to the clinical columns."),
        (-0.05, "warning", "It does worse than the clinical columns alone."),
    ],
)
def test_the_verdict_follows_the_paired_interval(gap, tone, claim):
    baselines = {"cox_clinical": {"c_index_difference": around(gap, 0.02)}}
    first, second = survival_findings({"c_index": around(0.7, 0.1)}, baselines, 200, "days")
    assert (first.tone, second.tone, second.claim) == ("good", tone, claim)


def test_the_verdict_warns_of_missingness_miscalibration_and_few_events():
    metrics = {"c_index": around(0.55, 0.1), "observed_expected_365": around(1.5, 0.2)}
    baselines = {"cox_missingness": {"c_index": around(0.6, 0.05)}}
    text = str(list(survival_findings(metrics, baselines, 30, "days")))
    for words in ("not shown to rank", "by itself", "too low at 365 days", "only 30 events"):
        assert words in text
    [only] = survival_findings({"c_index": around(1, 0)}, baselines, 3, "days")
    assert "cannot be judged" in only.claim


def test_one_near_miss_among_many_horizons_is_no_sign_of_miscalibration():
    metrics = {"c_index": around(0.7, 0.1), "observed_expected_1": around(1.22, 0.2)}
    assert "too low" in str(list(survival_findings(metrics, {}, 200, "years")))
    metrics |= {f"observed_expected_{years}": around(1, 0.2) for years in (3, 5)}
    assert "too low" not in str(list(survival_findings(metrics, {}, 200, "years")))


@pytest.mark.parametrize(("bleu", "tone"), [(0.3, "good"), (0.21, "plain"), (0.15, "warning")])
def test_reports_must_beat_the_better_control(bleu, tone):
    values = {"bleu_4": bleu, "bleu_4_constant": 0.1, "bleu_4_shuffled": 0.2}
    [finding] = image_findings({name: around(value, 0.02) for name, value in values.items()}, {})
    assert finding.tone == tone
