import numpy as np
import pytest
import torch
import torchvision

from survbind import InputError
from survbind.metrics.boxes import box_iou, score_boxes


def random_boxes(count, seed):
    return np.sort(np.random.default_rng(seed).random((count, 29, 2, 2)), 2).reshape(count, 29, 4)


def test_iou_equals_torchvision():
    a, b = random_boxes(4, 0), random_boxes(4, 1)
    expected = torchvision.ops.box_iou(*(torch.tensor(x).reshape(-1, 4) for x in (a, b))).diag()
    assert box_iou(a, b).ravel() == pytest.approx(expected.numpy())
    assert box_iou(np.zeros(4), np.zeros(4)) == 0


def test_missing_truth_is_skipped_and_a_missing_prediction_scores_zero():
    predicted = random_boxes(4, 0)
    true = np.full_like(predicted, np.nan)
    true[:, 0], true[0, 8] = predicted[:, 0], predicted[0, 8]
    predicted[:2, 0] = np.nan
    values = {name: metric["value"] for name, metric in score_boxes(predicted, true).items()}
    assert values == pytest.approx({"iou": 0.75, "iou_right_lung": 0.5, "iou_left_lung": 1})
    assert "no image" in score_boxes(predicted, true * np.nan)["iou"]["reason"]


def test_the_interval_is_that_of_a_mean_over_patients():
    a, b = random_boxes(200, 0), random_boxes(200, 1)
    thrice = score_boxes(a.repeat(3, 0), b.repeat(3, 0), np.arange(200).repeat(3))["iou"]
    error = box_iou(a, b).mean(axis=1).std() / np.sqrt(200)
    assert thrice["high"] - thrice["low"] == pytest.approx(3.92 * error, rel=0.15)


def test_boxes_of_another_shape_are_refused():
    with pytest.raises(InputError, match="shape"):
        score_boxes(random_boxes(2, 0), random_boxes(3, 0))
