from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from survbind import InputError
from survbind.encoders import ResNet
from survbind.models.mranet.features import pool_regions
from survbind.models.mranet.findings import TAGS, FindingProbe, _ridge, tags_of
from survbind.models.mranet.risk import SurvivalAttention
from survbind.survival.likelihoods import cox_loss


def test_survival_attention_equals_multi_head_attention():
    torch.manual_seed(0)
    ours, tokens = SurvivalAttention(16, 16, heads=4), torch.randn(3, 49, 16)
    theirs = torch.nn.MultiheadAttention(16, 4, batch_first=True)
    theirs.in_proj_weight.data = torch.cat([ours.query.weight, ours.key.weight, ours.value.weight])
    theirs.in_proj_bias.data = torch.cat([ours.query.bias, torch.randn(16), ours.value.bias])
    theirs.out_proj = ours.output
    placed = torch.cat([tokens.mean(1, keepdim=True), tokens], 1) + ours.positions
    torch.testing.assert_close(ours(tokens), theirs(placed[:, :1], placed, placed)[0][:, 0])


def test_cox_loss_equals_efrons_formula_with_ties_and_large_scores():
    risk = torch.randn(12) + 500
    time, event = torch.arange(12.0) % 4, torch.arange(12) % 3 > 0
    each = []
    for i in np.flatnonzero(event):
        ratio, tied = (risk - risk[i]).exp(), event & (time == time[i])
        gone = tied[:i].sum() / tied.sum()
        each.append((ratio[time >= time[i]].sum() - gone * ratio[tied].sum()).log())
    torch.testing.assert_close(
        cox_loss(risk, time, event), torch.stack(each).mean(), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("events", [[False, False], [True], [False]])
def test_cox_loss_with_no_events_or_one_patient_keeps_its_graph(events):
    risk = torch.randn(len(events), requires_grad=True)
    cox_loss(risk, torch.ones(len(events)), torch.tensor(events)).backward()
    assert risk.grad.eq(0).all()


def test_regions_are_pooled_from_their_own_side():
    maps = torch.zeros(1, 1, 8, 8)
    maps[..., :4] = 1
    boxes = torch.tensor([[[0.1, 0.1, 0.4, 0.9], [0.6, 0.1, 0.9, 0.9]]])
    assert pool_regions(maps, boxes, 1).flatten().tolist() == [1, 0]


def test_the_probes_held_out_scores_are_those_of_leaving_one_out():
    random = np.random.default_rng(0)
    inputs = random.standard_normal((25, 40)) / 40**0.5
    labels = inputs[:, :1] > 0
    _, ours = _ridge(inputs @ inputs.T, labels)
    fits = [
        cross_val_predict(Ridge(penalty), inputs, labels[:, 0] * 1.0, cv=LeaveOneOut())
        for penalty in np.logspace(-1.5, 1.5, 7)
    ]
    best = min(fits, key=lambda fit: np.square(fit - labels[:, 0]).mean())
    np.testing.assert_allclose(ours[:, 0], best, atol=1e-3)


def test_the_probe_finds_a_planted_finding_and_says_where_it_lies():
    torch.manual_seed(0)

    class Features:
        token_values, region_values = torch.rand(200, 49, 6), torch.rand(200, 29, 4)

        def tokens(self, positions, device):
            return self.token_values[positions]

        def regions(self, positions, device):
            return self.region_values[positions]

        def chunks(self, positions):
            return [positions]

    features, images, heart = Features(), np.arange(200), 24
    tags = np.zeros((200, 5, len(TAGS)), dtype=bool)
    tags[:60, 2, 1] = tags[0, 0, 2] = True
    features.region_values[:60, heart, 0] += 2
    probe = FindingProbe()
    learned, left_out = probe.fit(features, images, tags)
    assert np.flatnonzero(probe.tells).tolist() == [1]
    assert not probe.weights[:, 2].any(), "one patient's finding would store their features"

    scores = probe.scores(features, images)[:, 1]
    assert (
        np.abs(left_out[:, 1] - tags[learned, 2, 1]).mean() > np.abs(scores - tags[:, 2, 1]).mean()
    )
    by_token, by_region = probe.activation(features, images, np.array([3.0]))
    total = by_token.mean(axis=1) + by_region.sum(axis=1)
    np.testing.assert_allclose(total, 3 * (scores - probe.offset[1]), atol=1e-4)
    assert (by_region[:60].mean(axis=0) - by_region[60:].mean(axis=0)).argmax() == heart


def test_a_side_is_tagged_only_beside_a_finding():
    [tags] = tags_of(np.array([["Left pleural effusion.", "The right lung is clear."]], object))
    assert [list(np.array(TAGS)[own]) for own in tags] == [["pleural_effusion", "left"], []]


def test_an_incidental_finding_is_tagged_so_that_it_is_not_taken_for_normal_text():
    texts = [
        "Mild degenerative changes and dextroscoliosis.",
        "No degenerative change.",
        "Atelectasis.",
    ]
    [tags] = tags_of(np.array([texts], object))
    named = [list(np.array(TAGS)[own]) for own in tags]
    assert named == [["degenerative", "curvature"], [], ["atelectasis"]]


def test_a_flat_one_channel_state_dict_loads_strictly():
    """The layout of PRIOR's checkpoint."""
    state = timm.create_model("resnet50", in_chans=1, num_classes=0).state_dict()
    torch.save(state, "prior.pt")
    torch.testing.assert_close(ResNet("prior.pt").load().state_dict(), state)
    del state["layer4.0.conv1.weight"]
    torch.save(state, "prior.pt")
    with pytest.raises(InputError, match="does not hold all the weights"):
        ResNet("prior.pt").load()
    Path("prior.pt").unlink()
    with pytest.raises(InputError, match="do not exist"):
        ResNet("prior.pt").load()
