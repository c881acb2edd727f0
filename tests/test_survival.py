import numpy as np
import pytest
from helpers import tied_outcomes
from scipy.integrate import quad
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

from survbind.survival import grid
from survbind.survival.cox import CoxRegression
from survbind.survival.curves import Curves


def test_ridge_cox_equals_scikit_survival_with_ties():
    table = tied_outcomes(200)
    design = np.column_stack([table.risk, np.random.default_rng(5).standard_normal((200, 3))])
    penalty = np.array([0.1, 1, 10, 100])
    expected = CoxPHSurvivalAnalysis(alpha=penalty).fit(
        design, Surv.from_arrays(table.event, table.time)
    )
    ours = CoxRegression(design, table.time.to_numpy(), table.event.to_numpy()).fit(penalty)
    np.testing.assert_allclose(ours, expected.coef_, atol=1e-6)


def test_evidence_recovers_the_spread_of_true_weights_and_silences_noise():
    random = np.random.default_rng(0)
    design, weights = random.standard_normal((3000, 80)), random.normal(0, 0.2, 40)
    time = random.exponential(size=3000) / np.exp(design[:, :40] @ weights)
    regression = CoxRegression(design, time, np.ones(3000, bool))
    _, penalty = regression.fit_by_evidence(np.arange(80) // 40, np.full(2, 100.0), np.full(2, 0.1))
    assert penalty[0] == pytest.approx(1 / np.mean(weights**2), rel=0.2)
    assert penalty[-1] > 100 * penalty[0]


def test_edges_are_quantiles_of_event_times_alone():
    time = np.array([0, 1, 2, 3, 4, 5, 6, 7, 8, 50, 60.0])
    edges = grid.quantile_edges(time, time < 10, 4)
    assert edges.tolist() == [0, 2, 4, 6, 8]
    assert grid.interval_of(edges, time).tolist() == [0, 0, 0, 1, 1, 2, 2, 3, 3, 3, 3]
    np.testing.assert_array_equal(grid.exposure(edges, time).sum(axis=1), time)


def test_tied_event_times_give_no_empty_interval():
    time = np.array([5.0] * 9 + [7])
    assert grid.quantile_edges(time, np.ones(10, bool), 4).tolist() == [0, 5, 7]


def test_curves_follow_their_rates():
    curves = Curves(np.array([0, 1, 3, 4.0]), np.array([[0.5, 0, 0.25]]))
    survival = curves.survival(np.array([0, 0.5, 2, 10]))[0]
    np.testing.assert_allclose(survival, np.exp([0, -0.25, -0.5, -0.5 - 7 * 0.25]))
    area, _ = quad(lambda t: curves.survival(np.array([t])).item(), 0, 6, points=[1, 3])
    assert curves.restricted_mean(6).item() == pytest.approx(area)
