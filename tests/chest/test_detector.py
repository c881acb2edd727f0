from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from torchvision.ops import box_iou

from survbind import InputError
from survbind.models.mranet.completer import RegionCompleter
from survbind.models.mranet.detector import DetectorSettings, RegionDetector, top_voters
from survbind.models.mranet.detector_augmentation import augment
from survbind.radiology.template import TEMPLATE
from survbind.synthetic.chest_drawing import Findings, draw_boxes, draw_chest

TINY = DetectorSettings(
    architecture="resnet10t", size=64, stages=2, width=16, head_width=64, proposals=20
)
LUNGS = np.isin(np.arange(29), [0, 8])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def chests():
    random = np.random.default_rng(0)
    findings = [Findings("", "mid", 0, row % 4 == 0, "") for row in range(120)]
    boxes = [draw_boxes(random, chest) for chest in findings]
    images = [draw_chest(random, *pair, 48) for pair in zip(boxes, findings, strict=True)]
    return torch.tensor(np.stack(images)), torch.tensor(np.stack(boxes)).float()


def only(boxes, regions):
    return boxes.where(torch.as_tensor(regions)[..., None], torch.nan)


def mean_iou(first, second):
    return box_iou(first.reshape(-1, 4), second.reshape(-1, 4)).diag().nan_to_num().mean()


def train(module, loss, steps, batch_size, learning_rate):
    optimiser = torch.optim.AdamW(module.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, learning_rate, steps, pct_start=0.1)
    for _ in range(steps):
        optimiser.zero_grad()
        loss(torch.randperm(100)[:batch_size]).backward()
        optimiser.step()
        schedule.step()


def test_the_detector_learns_two_regions_and_invents_no_others(chests):
    images, boxes = chests[0], only(chests[1], LUNGS)
    detector = RegionDetector(TINY, LUNGS)
    train(
        detector,
        lambda rows: sum(detector.losses(images[rows], boxes[rows]).values()),
        150,
        4,
        4e-3,
    )
    found, true = detector(images[100:]), boxes[100:, LUNGS]
    assert found[:, ~LUNGS].isnan().all()
    assert mean_iou(found[:, LUNGS], true) > mean_iou(true.mean(0).expand_as(true), true) + 0.03
    torch.testing.assert_close(detector(images[103:104]), found[3:4], equal_nan=True)
    assert detector.rcnn.training


def test_a_region_takes_its_top_voter_not_its_top_score():
    scores = torch.tensor(
        [
            [0.50, 0.40, 0.05, 0.05],
            [0.10, 0.30, 0.20, 0.40],  # its best region was never annotated
            [0.60, 0.10, 0.30, 0.00],
        ]
    )
    voters, detected = top_voters(scores, torch.tensor([True, True, True, False]))
    assert detected.tolist() == [True, True, False, False]
    assert voters[:2].tolist() == [2, 1]


@pytest.mark.parametrize("labelled", [2, 1, 0])
def test_every_step_reaches_every_parameter_and_no_statistic(chests, labelled):
    images, boxes = chests[0][:2], chests[1][:2].clone()
    boxes[labelled:] = torch.nan
    detector = RegionDetector(TINY, np.ones(29, bool))
    before = [buffer.clone() for buffer in detector.buffers()]
    loss = sum(detector.losses(images, boxes).values())
    loss.backward()
    assert (loss > 0) == (labelled > 0)
    assert all(p.grad.isfinite().all() for p in detector.parameters() if p.requires_grad)
    assert all(map(torch.equal, before, detector.buffers()))


def test_augmented_boxes_follow_their_image():
    pixels = torch.zeros(16, 1, 100, 100)
    pixels[..., 30:80, 20:40] = 1
    moved, boxes = augment(pixels, torch.tensor([0.2, 0.3, 0.4, 0.8]).expand(16, 1, 4))
    assert boxes.std(0).min() > 0.01
    for image, box in zip(moved[:, 0], boxes[:, 0], strict=True):
        y, x = torch.where(image > 0.5)
        seen = torch.stack([x.min(), y.min(), x.max() + 1, y.max() + 1])
        assert (seen - 100 * box).abs().max() < 1


def test_pretrained_weights_load_whole_or_not_at_all():
    resnet = timm.create_model("resnet18", zero_init_last=False)
    resnet(torch.rand(2, 3, 32, 32))  # moves the statistics of its batch norms
    Path("resnet").mkdir()
    Path("resnet/config.json").write_text('{"architecture": "resnet18"}')
    save_file(resnet.eval().state_dict(), "resnet/model.safetensors")
    settings = replace(TINY, backbone="resnet", architecture="resnet18")

    detector = RegionDetector(settings, LUNGS)
    detector.load_pretrained()
    grey = torch.rand(1, 1, 32, 32)
    expected = resnet.forward_intermediates(grey.expand(1, 3, 32, 32), intermediates_only=True)[2]
    torch.testing.assert_close(detector.rcnn.backbone.trunk(grey), expected, atol=1e-4, rtol=1e-4)
    with pytest.raises(InputError, match="`architecture` to resnet18"):
        RegionDetector(replace(TINY, backbone="resnet"), LUNGS).load_pretrained()


@pytest.mark.parametrize("setting", [{"stages": 5}, {"size": 0}, {"architecture": "resnet"}])
def test_an_impossible_setting_is_named(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        RegionDetector(replace(TINY, **setting), LUNGS)


def test_the_completer_halves_the_mean_boxs_error(chests):
    boxes = chests[1]
    completer = RegionCompleter()
    completer.start(boxes[:100])
    hidden = torch.rand(20, 29) < 0.25
    given = only(boxes[100:], ~hidden)

    def error(estimate):
        return (estimate - boxes[100:])[hidden].abs().mean()

    untrained = error(completer(given))
    train(completer, lambda rows: completer.loss(boxes[rows]), 100, 32, 1e-3)
    completed = completer(given)
    assert error(completed) < 0.5 * error(boxes[:100].mean(0))
    assert error(completed) < 0.8 * untrained
    assert torch.equal(completed[~hidden], boxes[100:][~hidden])


def test_regions_never_annotated_follow_the_known_ones(chests):
    boxes = only(chests[1], LUNGS)
    completer = RegionCompleter()
    completer.start(boxes)
    train(completer, lambda rows: completer.loss(boxes[rows]), 3, 8, 1e-3)
    moved = torch.tensor(TEMPLATE * [0.8, 0.9, 0.8, 0.9] + [0.15, 0.02, 0.15, 0.02]).float()[None]
    torch.testing.assert_close(completer(only(moved, LUNGS)), moved, atol=0.003, rtol=0)

    from_nothing = completer(torch.full((1, 29, 4), torch.nan))[0]
    torch.testing.assert_close(from_nothing[~LUNGS], torch.tensor(TEMPLATE)[~LUNGS])
    torch.testing.assert_close(from_nothing[LUNGS], boxes.mean(0)[LUNGS], atol=0.01, rtol=0)


def test_completed_boxes_are_valid_whatever_was_given(chests):
    completer = RegionCompleter()
    completer.start(chests[1])
    torch.nn.init.normal_(completer.layers[-1].weight)
    given = only(1.4 * torch.rand(200, 29, 4) - 0.2, torch.rand(200, 29) < torch.rand(200, 1))
    completed = completer(given)
    assert ((completed >= 0) & (completed <= 1)).all()
    assert (completed[..., 2:] > completed[..., :2]).all()

    completer.loss(torch.full((2, 29, 4), torch.nan)).backward()
    assert all(p.grad.isfinite().all() for p in completer.parameters())
