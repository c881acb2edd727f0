"""The region detector: torchvision's Faster R-CNN, giving at most one box for each region."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.ops import MultiScaleRoIAlign

from survbind.encoders.resnet import ResNet
from survbind.errors import InputError
from survbind.models.mranet.detector_augmentation import augment
from survbind.models.mranet.detector_backbone import DetectorBackbone
from survbind.radiology.regions import REGIONS

_ANCHOR_SIDES = (0.08, 0.15, 0.28, 0.48)  # fractions of the image, from the carina to a lung
_ANCHOR_SHAPES = (0.35, 1.0, 2.0, 5.0)  # height over width, from a clavicle to the spine
_POOLED = 5
# The box head is most exact on a box that is nearly right, so each winner goes through it again.
_SECOND_LOOKS = 2
# A patch of background votes too. Where one wins unopposed, the completer gives a better box.
_LEAST_SCORE = 0.05


@dataclass(frozen=True)
class DetectorSettings:
    """The region detector and its training. The defaults suit a CPU.

    Args:
        backbone: The pretrained ResNet: a timm name on the hub, or a local folder.
        architecture: timm's name for the architecture of `backbone`.
        size: The side of the detector's input, in pixels.
        stages: How many of the ResNet's four stages are used, from 2 to 4.
        frozen_stages: How many of those keep their pretrained weights. The stem always does.
        width: Channels of the feature map, a multiple of 8.
        head_width: Of the two layers that classify and adjust each proposal.
        proposals: How many proposals vote in each image.
        epochs: Passes over the images that have boxes.
        batch_size: Images in a step.
        learning_rate: The peak of the schedule.
    """

    backbone: str = "timm/resnet18.a1_in1k"
    architecture: str = "resnet18"
    size: int = 128
    stages: int = 3
    frozen_stages: int = 1
    width: int = 64
    head_width: int = 256
    proposals: int = 150
    epochs: int = 12
    batch_size: int = 4
    learning_rate: float = 1e-3

    def __post_init__(self) -> None:
        for name, valid, allowed in (
            ("size", self.size >= 32, "32 or more"),
            ("stages", 2 <= self.stages <= 4, "2, 3 or 4"),
            ("frozen_stages", 0 <= self.frozen_stages <= self.stages, "from 0 to `stages`"),
            ("width", self.width > 0 and self.width % 8 == 0, "a positive multiple of 8"),
            ("head_width", self.head_width > 0, "positive"),
            ("proposals", self.proposals > 0, "positive"),
            ("epochs", self.epochs >= 0, "0 or more"),
            ("batch_size", self.batch_size > 0, "positive"),
            ("learning_rate", self.learning_rate > 0, "positive"),
        ):
            if not valid:
                raise InputError(
                    f"The detector's `{name}` is {getattr(self, name)}. It must be {allowed}."
                )


class RegionDetector(nn.Module):
    """Finds the regions that are `annotated`: those of the 29 that have training boxes."""

    annotated: Tensor

    def __init__(self, settings: DetectorSettings, annotated: np.ndarray) -> None:
        super().__init__()
        self.settings = settings
        self.register_buffer("annotated", torch.tensor(np.asarray(annotated, dtype=bool)))
        sides = tuple(side * settings.size for side in _ANCHOR_SIDES)
        self.rcnn = FasterRCNN(
            DetectorBackbone(
                settings.architecture, settings.stages, settings.frozen_stages, settings.width
            ),
            min_size=settings.size,
            max_size=settings.size,
            image_mean=[0.45],
            image_std=[0.225],
            rpn_anchor_generator=AnchorGenerator((sides,), (_ANCHOR_SHAPES,)),
            rpn_pre_nms_top_n_train=4 * settings.proposals,
            rpn_pre_nms_top_n_test=4 * settings.proposals,
            rpn_post_nms_top_n_train=settings.proposals,
            rpn_post_nms_top_n_test=settings.proposals,
            rpn_fg_iou_thresh=0.6,
            box_roi_pool=MultiScaleRoIAlign(["0"], _POOLED, sampling_ratio=1),
            box_head=TwoMLPHead(settings.width * _POOLED**2, settings.head_width),
            box_predictor=FastRCNNPredictor(settings.head_width, 1 + len(REGIONS)),
            box_batch_size_per_image=96,
            box_positive_fraction=0.75,
        )

    def load_pretrained(self) -> None:
        """Put the pretrained ResNet's weights into the backbone, before training."""
        pretrained = ResNet(self.settings.backbone)
        resnet = pretrained.load()
        try:
            self.rcnn.backbone.load(resnet)
        except RuntimeError as error:
            raise InputError(
                f"The weights of the detector's backbone '{self.settings.backbone}' do not fit a "
                f"{self.settings.architecture}. Set the detector's `architecture` to "
                f"{pretrained.architecture()}."
            ) from error

    def losses(self, images: Tensor, boxes: Tensor) -> dict[str, Tensor]:
        """Faster R-CNN's four losses, on a lightly augmented copy of the batch."""
        # An image with no boxes was not annotated: it must not teach that a chest is background.
        labelled = boxes.isfinite().all(-1).any(-1)
        if labelled.any():
            images, boxes = images[labelled], boxes[labelled]
        pixels, boxes = augment(self._pixels(images), boxes.float())
        boxes = boxes * self.settings.size
        present = (boxes[..., 2:] > boxes[..., :2]).all(-1)
        targets = [
            {"boxes": of_image[kept], "labels": 1 + kept.nonzero()[:, 0]}
            for of_image, kept in zip(boxes, present, strict=True)
        ]
        with self._mode(training=True):
            losses = self.rcnn(list(pixels), targets)
        return {name.removeprefix("loss_"): loss * labelled.any() for name, loss in losses.items()}

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        """The box of each region in uint8 images `[B, S, S]`, or NaN where it is undetected."""
        with self._mode(training=False):
            batch, _ = self.rcnn.transform(list(self._pixels(images)))
            features = {"0": self.rcnn.backbone(batch.tensors)}
            proposals, _ = self.rcnn.rpn(batch, features)
            boxes = torch.stack(
                [
                    self._detect(feature[None], of_image)
                    for feature, of_image in zip(features["0"], proposals, strict=True)
                ]
            )
        boxes = (boxes / self.settings.size).clamp(0, 1)
        has_area = (boxes[..., 2:] > boxes[..., :2]).all(-1, keepdim=True)
        return boxes.where(has_area, torch.nan)

    def _detect(self, features: Tensor, proposals: Tensor) -> Tensor:
        if not len(proposals):
            return torch.full((len(REGIONS), 4), torch.nan, device=features.device)
        scores, boxes = self._judge(features, proposals)
        voters, detected = top_voters(scores, self.annotated)
        regions = torch.arange(len(REGIONS), device=voters.device)
        boxes = boxes[voters, regions]
        for _ in range(_SECOND_LOOKS):
            scores, adjusted = self._judge(features, boxes)
            boxes = adjusted[regions, regions]
        detected &= scores.diagonal() >= _LEAST_SCORE
        return boxes.where(detected[:, None], torch.nan)

    def _judge(self, features: Tensor, proposals: Tensor) -> tuple[Tensor, Tensor]:
        """For each proposal and region, the probability and the adjusted box."""
        heads, size = self.rcnn.roi_heads, self.settings.size
        pooled = heads.box_roi_pool({"0": features}, [proposals], [(size, size)])
        logits, offsets = heads.box_predictor(heads.box_head(pooled))
        boxes = heads.box_coder.decode(offsets.float(), [proposals.float()])
        return logits.float().softmax(-1)[:, 1:], boxes[:, 1:].clamp(0, size)

    def _pixels(self, images: Tensor) -> Tensor:
        pixels, size = images[:, None].float() / 255, self.settings.size
        return functional.interpolate(pixels, (size, size), mode="bilinear", antialias=True)

    @contextmanager
    def _mode(self, training: bool) -> Iterator[None]:
        """torchvision chooses between losses and detections by the mode; callers need not."""
        before = self.rcnn.training
        self.rcnn.train(training)
        try:
            yield
        finally:
            self.rcnn.train(before)


def top_voters(scores: Tensor, annotated: Tensor) -> tuple[Tensor, Tensor]:
    """Each region's best proposal among those that vote for it, and whether any does.

    A proposal, which is a row of `scores`, votes for the annotated region that it scores highest.
    """
    choice = scores.masked_fill(~annotated, -1).argmax(1)
    votes = functional.one_hot(choice, len(annotated)).bool() & annotated
    return scores.masked_fill(~votes, -1).argmax(0), votes.any(0)
