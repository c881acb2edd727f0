"""Each loss against its formula, written out for one patient at a time."""

import math

import numpy as np
import pytest
import torch
from torch.nn.functional import cosine_similarity

from survbind.models import Objective
from survbind.models.survbind.alignment import Alignment, PairQueue
from survbind.models.survbind.objective import Targets
from survbind.survival.grid import exposure, interval_of

EDGES = np.array([0, 2, 5, 9, 20.0])
TIME = np.array([0, 1, 2, 4, 6, 9, 15, 30.0] * 2)
EVENT = np.arange(16) < 8
INTERVAL = [0, 0, 0, 1, 2, 2, 3, 3] * 2


def targets(rows=slice(None)):
    time, event = TIME[rows], EVENT[rows]
    observed, nothing = exposure(EDGES, time) / np.diff(EDGES), np.zeros(len(time))
    return Targets.of(interval_of(EDGES, time), event, observed, nothing, nothing > 0)


def dying_in(hazard, interval):
    return -torch.log(torch.prod(1 - hazard[:interval]) * hazard[interval])


def transcribed(likelihood, output, time, event, interval):
    if likelihood == "discrete":
        hazard = output.sigmoid()
        fit = dying_in(hazard, interval) if event else -torch.prod(1 - hazard[: interval + 1]).log()
    else:
        whole = output.exp()
        hazard = 1 - torch.exp(-whole)
        share = (time - EDGES[interval]) / (EDGES[interval + 1] - EDGES[interval])
        fit = whole[:interval].sum() + share * whole[interval] - (output[interval] if event else 0)
    later = [] if event else list(range(interval + 1, 4))
    weights = hazard[later].detach().softmax(0)
    return fit, sum(w * dying_in(hazard, k) for w, k in zip(weights, later, strict=True))


@pytest.mark.parametrize("likelihood", ["discrete", "piecewise"])
def test_survival_loss_equals_its_formula_in_value_and_gradient(likelihood):
    torch.manual_seed(0)
    outputs = (torch.randn(16, 1, 4) - 1).requires_grad_()
    objective = Objective(likelihood=likelihood, censored=0.7)
    ours = objective.total(objective.patient_losses(outputs, targets()), progress=0.6)[:, 0]

    warm = 0.1 * math.exp(-5 * (1 - 0.6) ** 2)
    expected = []
    for output, *outcome in zip(outputs[:, 0], TIME, EVENT, INTERVAL, strict=True):
        fit, pseudo = transcribed(likelihood, output, *outcome)
        expected.append(fit if outcome[1] else 0.7 * (fit + warm * pseudo))
    expected = torch.stack(expected)
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), outputs) for x in (ours, expected)))


def test_warm_up_can_be_switched_off():
    assert Objective().pseudo_label_weight(0) == pytest.approx(0.1 * math.exp(-5))
    assert (
        Objective().pseudo_label_weight(1) == Objective(warm_up=False).pseudo_label_weight(0) == 0.1
    )


@pytest.mark.parametrize("likelihood", ["discrete", "piecewise"])
@pytest.mark.parametrize("rows", [slice(8, None), slice(0, 1), slice(15, None)])
@pytest.mark.parametrize("extreme", [-200, 200])
def test_no_events_one_patient_and_extreme_outputs_stay_finite(likelihood, rows, extreme):
    outputs = torch.full((len(TIME[rows]), 1, 4), extreme, dtype=torch.bfloat16, requires_grad=True)
    objective = Objective(likelihood=likelihood)
    loss = objective.total(objective.patient_losses(outputs, targets(rows)), 1).sum()
    loss.backward()
    assert loss.dtype == torch.float32
    assert loss.isfinite()
    assert outputs.grad.isfinite().all()


def info_nce(own, negatives, temperature):
    loss = 0
    for side in (0, 1):
        keys = torch.stack([own[1 - side], *(pair[1 - side] for pair in negatives)])
        scores = torch.exp(cosine_similarity(own[side][None], keys) / temperature)
        loss = loss - torch.log(scores[0] / scores.sum()) / 2
    return loss


def test_contrastive_loss_equals_its_formula_as_the_queue_turns_over():
    torch.manual_seed(0)
    queue, remembered = PairQueue(size=4, members=1, width=5, temperature=0.2), []
    steps = [
        ([0, 1, 2], [1, 0, 1]),
        ([3, 0, 4], [1, 1, 1]),
        ([2], [1]),
        ([5, 3], [0, 0]),
        ([6], [1]),
    ]
    for patients, complete in steps:
        pairs = torch.randn(len(patients), 2, 1, 5, requires_grad=True)
        ours = queue(pairs, torch.tensor(patients), torch.tensor(complete).bool())

        fresh = [(p, pair[:, 0]) for p, pair, c in zip(patients, pairs, complete, strict=True) if c]
        expected = 0 * pairs.sum()
        for patient, own in fresh:
            others = [pair for other, pair in fresh + remembered if other != patient]
            expected = expected + info_nce(own, others, 0.2)
        torch.testing.assert_close(ours.sum(), expected)
        torch.testing.assert_close(*(torch.autograd.grad(x.sum(), pairs) for x in (ours, expected)))
        remembered = ([(p, pair.detach()) for p, pair in fresh] + remembered)[:4]


def four_modalities(**objective):
    layout = {
        f"{side}{hub}": {"kind": "features", "width": 3, "side": side, "hub": hub}
        for side in ("image", "text")
        for hub in (True, False)
    }
    return Alignment(layout, members=1, width=5, objective=Objective(**objective))


def test_the_text_side_is_weighted_by_the_ratio_of_complete_pairs():
    present = torch.tensor([[1, 1, 1, 1], [1, 1, 1, 1], [1, 0, 1, 1], [0, 1, 1, 1]]).bool()
    embeddings = torch.randn(4, 4, 1, 5)
    alignment = four_modalities(temperature=1.0)
    alignment.balance_sides(present.numpy())

    def side(pairs):
        return sum(info_nce(a, [b for b in pairs if b is not a], 1.0) for a in pairs) / 4

    expected = side(list(embeddings[:2, :2, 0])) + 2 / 4 * side(list(embeddings[:, 2:, 0]))
    torch.testing.assert_close(alignment(embeddings, present, torch.arange(4)), expected)
    alignment.balance_sides(np.array([[1, 0, 1, 1]], bool))
    assert alignment.balance == 1


@pytest.mark.parametrize("anchored", [True, False])
def test_anchored_hubs_do_not_move(anchored):
    embeddings = torch.randn(4, 4, 1, 5, requires_grad=True)
    alignment = four_modalities(anchor_hubs=anchored)
    alignment(embeddings, torch.ones(4, 4).bool(), torch.arange(4)).backward()
    assert embeddings.grad.ne(0).any((0, 2, 3)).tolist() == [not anchored, True] * 2
