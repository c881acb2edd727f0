import numpy as np
import pytest
from helpers import tied_outcomes
from scipy.integrate import quad
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

from survbind.models.prediction import BaselineHazard
from survbind.survival import grid
from survbind.survival.cox import CoxRegression
from survbind.survival.curves import Curves
from survbind.survival.risk_sets import RiskSets


def test_ridge_cox_equals_scikit_survival():
    table = tied_outcomes(200)
    table["time"] += np.random.default_rng(1).random(200)
    design = np.column_stack([table.risk, np.random.default_rng(5).standard_normal((200, 3))])
    penalty = np.array([0.1, 1, 10, 100])
    expected = CoxPHSurvivalAnalysis(alpha=penalty).fit(
        design, Surv.from_arrays(table.event, table.time)
    )
    ours = CoxRegression(design, table.time.to_numpy(), table.event.to_numpy()).fit(penalty)
    np.testing.assert_allclose(ours, expected.coef_, atol=1e-6)


def test_a_few_ties_are_treated_much_as_efron_does():
    table = tied_outcomes(400)
    design, outcomes = table[["risk"]].to_numpy(), Surv.from_arrays(table.event, table.time)
    efron, breslow = (
        CoxPHSurvivalAnalysis(ties=ties).fit(design, outcomes).coef_
        for ties in ("efron", "breslow")
    )
    ours = CoxRegression(design, table.time.to_numpy(), table.event.to_numpy()).fit(np.zeros(1))
    assert abs(ours - efron) < abs(breslow - efron) / 3


def test_whole_years_give_the_true_effect_and_baseline():
    random = np.random.default_rng(0)
    marker = random.standard_normal(100_000)
    death = np.ceil(random.exponential(size=100_000) / (0.7 * np.exp(marker)))
    time, event = np.minimum(death, 4), death <= 4
    weights = CoxRegression(marker[:, None], time, event).fit(np.zeros(1))
    assert weights.item() == pytest.approx(1, abs=0.03)
    baseline = BaselineHazard()
    baseline.fit(time, event, marker[:, None] * weights)
    assert baseline.edges.tolist() == [0, 1, 2, 3, 4]
    np.testing.assert_allclose(baseline.rates, 0.7, rtol=0.05)


def test_the_likelihoods_derivatives_equal_its_differences():
    table, random = tied_outcomes(120), np.random.default_rng(0)
    sets = RiskSets(table.time.to_numpy(), table.event.to_numpy(), np.array([0, 3, 8, 30.0]))
    design, weights = random.standard_normal((120, 2)), random.normal(0, 0.5, (2, 3))

    def loss_and_gradient(weights):
        fit = sets.likelihood(design @ weights)
        return fit.loss, design.T @ sets.gradient(fit)

    hessians = sets.hessians(sets.likelihood(design @ weights), design)
    for column, interval in np.ndindex(2, 3):
        step = np.zeros((2, 3))
        step[column, interval] = 1e-4
        above, below = loss_and_gradient(weights + step), loss_and_gradient(weights - step)
        slope, curvature = ((a - b) / 2e-4 for a, b in zip(above, below, strict=True))
        assert slope == pytest.approx(loss_and_gradient(weights)[1][column, interval], abs=1e-4)
        np.testing.assert_allclose(curvature[:, interval], hessians[interval, column], atol=1e-3)


def test_evidence_recovers_the_spread_of_true_weights_and_silences_noise():
    random = np.random.default_rng(0)
    design, weights = random.standard_normal((3000, 80)), random.normal(0, 0.2, 40)
    time = random.exponential(size=3000) / np.exp(design[:, :40] @ weights)
    regression = CoxRegression(design, time, np.ones(3000, bool))
    _, penalty = regression.fit_by_evidence(np.arange(80) // 40, np.full(2, 100.0), np.full(2, 0.1))
    assert penalty[0] == pytest.approx(1 / np.mean(weights**2), rel=0.2)
    assert penalty[-1] > 100 * penalty[0]


@pytest.mark.parametrize("count", [12, 60, 900])
def test_no_edge_is_a_patients_time_and_every_interval_has_five_events(count):
    random = np.random.default_rng(count)
    time, event = random.permutation(3000)[:count].astype(float), random.random(count) < 0.8
    edges = grid.hazard_edges(time, event)
    assert not np.isin(edges[1:], time).any()
    assert (time > edges[-1]).sum() >= 5
    counts = np.histogram(time[event], edges)[0]
    assert counts.min() >= 5 and (count < 900 or counts[:-2].max() < 3 * counts.mean())
    np.testing.assert_allclose(grid.exposure(edges, time).sum(axis=1), time)


def test_tied_event_times_give_no_empty_interval():
    time = np.array([5.0] * 9 + [7] * 5)
    assert grid.hazard_edges(time, np.ones(14, bool)).tolist() == [0, 5, 7]


def test_curves_follow_their_rates():
    curves = Curves(np.array([0, 1, 3, 4.0]), np.array([[0.5, 0, 0.25]]))
    survival = curves.survival(np.array([0, 0.5, 2, 10]))[0]
    np.testing.assert_allclose(survival, np.exp([0, -0.25, -0.5, -0.5 - 7 * 0.25]))
    area, _ = quad(lambda t: curves.survival(np.array([t])).item(), 0, 4, points=[1, 3])
    assert (curves.interval_means() @ [1, 2, 1]).item() == pytest.approx(area)
