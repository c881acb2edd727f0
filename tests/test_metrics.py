import numpy as np
import pandas as pd
import pytest
from helpers import save_table, tied_outcomes
from lifelines import KaplanMeierFitter
from lifelines.statistics import logrank_test
from scipy.optimize import minimize
from scipy.special import expit, logit
from sksurv import metrics as oracle
from sksurv.nonparametric import CensoringDistributionEstimator
from sksurv.util import Surv

import survbind
from survbind.data.horizons import default_horizons
from survbind.metrics import bootstrap, calibration
from survbind.metrics.discrimination import Concordance, cumulative_auc
from survbind.metrics.scoring import score, score_beside
from survbind.survival.kaplan_meier import Sample


def close(value):
    return pytest.approx(value, abs=1e-9)


@pytest.mark.parametrize(("count", "seed"), [(64, 0), (129, 1), (700, 2)])
def test_metrics_equal_scikit_survival_with_ties(count, seed):
    table = tied_outcomes(count, seed)
    ours = {name: metric["value"] for name, metric in score(table, resamples=0).items()}
    outcomes = Surv.from_arrays(table.event, table.time)

    assert ours["c_index"] == close(
        oracle.concordance_index_censored(table.event, table.time, table.risk)[0]
    )
    assert ours["c_index_uno"] == close(
        oracle.concordance_index_ipcw(outcomes, outcomes, table.risk, tau=15)[0]
    )
    kaplan_meier = KaplanMeierFitter().fit(table.time, table.event)
    for time in (3, 8, 15):
        survival, null = table[f"survival_{time}"], kaplan_meier.predict(time)
        brier = oracle.brier_score(outcomes, outcomes, survival, time)[1][0]
        null_brier = oracle.brier_score(outcomes, outcomes, np.full(count, null), time)[1][0]
        auc = oracle.cumulative_dynamic_auc(outcomes, outcomes, table.risk, time)[0][0]
        assert ours[f"brier_{time}"] == close(brier)
        assert ours[f"brier_null_{time}"] == close(null_brier)
        assert ours[f"auc_{time}"] == close(auc)
        assert ours[f"observed_expected_{time}"] == close((1 - null) / (1 - survival).mean())


def test_integrated_brier_equals_scikit_survival_on_exponential_curves():
    table = tied_outcomes(300)
    table.loc[0, ["time", "event"]] = 0, True  # scikit-survival integrates within observed times
    outcomes, times = Surv.from_arrays(table.event, table.time), np.linspace(0, 15, 101)
    curves = np.exp(-np.outer(np.exp(0.8 * table.risk), times / 12))
    expected = oracle.integrated_brier_score(outcomes, outcomes, curves, times)
    assert score(table, resamples=0)["integrated_brier"]["value"] == close(expected)


def test_log_rank_equals_lifelines():
    table = tied_outcomes(200)
    high = table.risk > table.risk.median()
    expected = logrank_test(
        table.time[high], table.time[~high], table.event[high], table.event[~high]
    )
    ours = score(table, resamples=0)["log_rank_p"]
    assert ours["statistic"] == close(expected.test_statistic)
    assert ours["value"] == pytest.approx(expected.p_value, rel=1e-6)


def test_calibration_slope_maximises_firths_weighted_likelihood():
    table = tied_outcomes(40)
    known = table[(table.event & (table.time <= 8)) | (table.time > 8)]
    censoring = CensoringDistributionEstimator().fit(Surv.from_arrays(table.event, table.time))
    weights = 1 / censoring.predict_proba(np.minimum(known.time, 8))
    weights *= weights.sum() / (weights**2).sum()
    design = np.column_stack([np.ones(len(known)), logit(1 - known.survival_8)])

    def loss(fit):
        chance = expit(design @ fit)
        information = design.T * weights * chance * (1 - chance) @ design
        likelihood = weights @ np.log(np.where(known.time <= 8, chance, 1 - chance))
        return -likelihood - np.linalg.slogdet(information)[1] / 2

    slope = score(table, resamples=0)["calibration_slope_8"]["value"]
    assert slope == pytest.approx(minimize(loss, [0, 0]).x[1], abs=1e-4)


def test_a_true_model_looks_calibrated_in_small_folds():
    random, scores = np.random.default_rng(0), []
    for _ in range(40):
        risk, follow_up = random.normal(0, 0.7, 150), random.uniform(1, 25, 150)
        death = random.exponential(40 / np.exp(risk))
        table = pd.DataFrame({"time": np.minimum(death, follow_up), "event": death <= follow_up})
        survival = {f"survival_{t}": np.exp(-t / 40 * np.exp(risk)) for t in (2, 12)}
        scores.append(score(table.assign(risk=risk, fold=table.index % 5, **survival), 100))
    for name in ("calibration_slope_12", "observed_expected_2"):
        own = pd.DataFrame([metrics[name] for metrics in scores])
        assert own.value.mean() == pytest.approx(1, abs=0.12)
        assert ((own.low < 1) & (own.high > 1)).mean() >= 0.85


def test_every_fold_has_the_same_null_forecast():
    table = tied_outcomes(100).assign(fold=np.arange(100) % 5)
    table["survival_8"] = KaplanMeierFitter().fit(table.time, table.event).predict(8)
    metrics = score(table, resamples=0)
    assert metrics["brier_null_8"]["folds"] == close(metrics["brier_8"]["folds"])


def test_follow_up_that_is_cut_at_the_horizon_is_scored_there():
    whole = tied_outcomes(300)
    whole = whole[whole.event | (whole.time != 15)].assign(fold=whole.index.to_series() % 3)
    cut = whole.assign(time=whole.time.clip(upper=15), event=whole.event & (whole.time <= 15))
    ours, expected = score(cut, resamples=0), score(whole, resamples=0)
    for name in ("brier_15", "auc_15", "calibration_slope_15", "integrated_brier"):
        assert ours[name]["value"] == close(expected[name]["value"])
    assert default_horizons(np.array([3, 9, 9, 28, 28, 28, 28, 28]), "days") == [9, 28]


def test_repeating_a_patient_in_more_folds_narrows_no_interval():
    once = tied_outcomes(80).assign(patient_id=[f"P{n:02}" for n in range(80)])
    repeated = score(pd.concat([once.assign(fold=repeat) for repeat in range(4)]))
    assert repeated["c_index"]["low"] == close(score(once)["c_index"]["low"])
    assert "several folds" in repeated["log_rank_p"]["reason"]


def test_a_resample_by_weights_equals_the_resampled_table():
    table = tied_outcomes(90)
    counts = np.random.default_rng(0).multinomial(90, np.full(90, 1 / 90))
    weights = np.stack([np.ones(90), counts], axis=1)

    def measure(rows, weights=None):
        sample = Sample(rows.time.to_numpy(), rows.event.to_numpy(), weights)
        risk, survival = rows.risk.to_numpy(), rows.survival_8.to_numpy()
        return [
            Concordance(sample, risk).harrell()[-1],
            Concordance(sample, risk).uno(8)[-1],
            cumulative_auc(sample, risk, 8)[-1],
            calibration.brier(sample, survival[:, None], np.array([8]))[0, -1],
            calibration.observed_over_expected(sample, sample, survival, 8)[-1],
        ]

    assert measure(table, weights) == close(measure(table.loc[table.index.repeat(counts)]))


def test_interval_width_matches_the_spread_over_fresh_cohorts():
    fresh = [score(tied_outcomes(200, seed), resamples=0) for seed in range(100)]
    one = score(tied_outcomes(200, seed=1000))
    for name in ("c_index", "brier_8", "auc_8", "calibration_slope_8"):
        spread = np.std([metrics[name]["value"] for metrics in fresh])
        assert one[name]["high"] - one[name]["low"] == pytest.approx(3.92 * spread, rel=0.35)


def test_chunked_resampling_changes_nothing(monkeypatch):
    table = tied_outcomes(100)
    whole = score(table, resamples=50)
    monkeypatch.setattr(bootstrap, "_WEIGHTS_AT_ONCE", 700)
    for name, metric in score(table, resamples=50).items():
        assert metric["low"] == pytest.approx(whole[name]["low"])


def test_folds_are_scored_apart_and_averaged():
    folds = [tied_outcomes(80, seed).assign(fold=seed) for seed in range(3)]
    folds[1]["risk"] += 100
    each = [oracle.concordance_index_censored(f.event, f.time, f.risk)[0] for f in folds]
    assert score(pd.concat(folds))["c_index"]["value"] == close(np.mean(each))


def test_differences_are_paired():
    table = tied_outcomes(150)
    noisier = table.assign(risk=table.risk + np.random.default_rng(1).normal(0, 0.3, 150))
    ours, rivals = score_beside(table, {"same": table, "noisier": noisier})
    assert rivals["same"]["c_index_difference"] == {"value": 0, "low": 0, "high": 0}
    gap, theirs = rivals["noisier"]["c_index_difference"], rivals["noisier"]["c_index"]
    assert gap["value"] == close(ours["c_index"]["value"] - theirs["value"])
    assert gap["high"] - gap["low"] < (theirs["high"] - theirs["low"]) / 2


@pytest.mark.parametrize(
    ("change", "reason"), [({"risk": 1.0}, "same prediction"), ({"event": False}, "no events")]
)
def test_an_undefined_metric_says_why(change, reason):
    metric = score(tied_outcomes(50).assign(**change))["c_index"]
    assert metric["value"] is None
    assert reason in metric["reason"]


def test_a_fold_with_no_events_is_named_and_never_counts_as_zero():
    full, empty = tied_outcomes(80).assign(fold=0), tied_outcomes(20).assign(fold=1, event=False)
    metric = score(pd.concat([full, empty]))["c_index"]
    assert metric["value"] == close(score(full)["c_index"]["value"])
    assert metric["folds"]["1"] is None
    assert "fold 1" in metric["reason"]


def test_a_horizon_beyond_follow_up_gives_a_stated_safe_one():
    table = tied_outcomes(200).assign(survival_1000=0.001)
    metrics = score(table)
    assert "followed beyond 1000" in metrics["brier_1000"]["reason"]
    assert metrics["integrated_brier"]["horizon"] == table.time.quantile(0.9)
    assert 0 < metrics["integrated_brier"]["value"] < 0.25


def test_evaluate_reads_another_tools_table():
    table = tied_outcomes(60)[["risk", "time", "event"]]
    expected = oracle.concordance_index_censored(table.event, table.time, table.risk)[0]
    assert survbind.evaluate(save_table(table))["c_index"]["value"] == close(expected)
    assert survbind.evaluate(table)["c_index"]["value"] == close(expected)


def test_evaluate_notices_other_tools_conventions(caplog):
    table = tied_outcomes(40)
    with pytest.raises(survbind.InputError, match="chance of surviving"):
        survbind.evaluate(table.assign(**(1 - table.filter(like="survival_"))))
    with pytest.raises(survbind.InputError, match="alone in their folds"):
        survbind.evaluate(table.assign(fold=range(40)))
    survbind.evaluate(table.assign(surv_5y=0.5, split=["train", "test"] * 20), resamples=0)
    assert "'surv_5y' is not scored" in caplog.text and "20 rows for training" in caplog.text


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("risk", np.nan, "needs a number"),
        ("survival_8", 80.0, "not a probability"),
        ("patient_id", 0, "duplicate"),
    ],
)
def test_evaluate_refuses_bad_rows(column, value, message):
    table = tied_outcomes(20).assign(patient_id=range(20))
    table.loc[3, column] = value
    with pytest.raises(survbind.InputError, match=f"row 5.*{message}"):
        survbind.evaluate(save_table(table))
