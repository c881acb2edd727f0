"""Which findings an image shows, so that a report is more than the commonest normal one."""

import re

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from survbind.metrics.findings import FINDINGS, RuleLabeller
from survbind.metrics.negation import is_negated
from survbind.models.fitted import Fitted, inverse_spread, unfitted
from survbind.models.mranet.features import ImageFeatures
from survbind.radiology.regions import REGIONS
from survbind.radiology.sentences import split_sentences
from survbind.survival.kaplan_meier import divide

# Beyond CheXpert's findings. With no tag, one that is common in a section would be its usual text.
_INCIDENTAL = {
    "degenerative": r"degenerat(?:ive change)?|spondylosis|osteophyt|arthriti|osteopeni|demineral",
    "curvature": r"scolio|kyphos|curvature",
    "hyperinflation": r"hyper-?(?:inflat|expan|aerat)|emphysem|copd",
    "low_volumes": r"hypo-?(?:inflat|ventilat)|low (?:lung )?volume",
    "granuloma": r"granulom",
    "aorta": r"tortu|ectasi|ectatic|atheroscler|unfolded",
    "surgery": r"sternotomy|post-?(?:surgical|operative)|cabg",
}
TAGS = (*FINDINGS[:-1], *_INCIDENTAL, "left", "right")
_PROBED_REGIONS = [
    REGIONS.index(name) for name in ("right lung", "left lung", "cardiac silhouette")
]
_MOST_STUDIES = 6000
_FEWEST_CASES = 10
_LEAST_AUC = 0.6


def tags_of(sections: np.ndarray) -> np.ndarray:
    """`[study, section, tag]`: the findings that each section states, and on which side."""
    texts = sections.ravel().tolist()
    findings = RuleLabeller()(texts)[:, :-1]
    sides = np.array([[bool(re.search(rf"\b{s}\b", t, re.I)) for s in TAGS[-2:]] for t in texts])
    tags = np.hstack(
        [findings, list(map(_incidental, texts)), sides & findings.any(axis=1, keepdims=True)]
    )
    return tags.reshape(*sections.shape, len(TAGS))


def _incidental(text: str) -> list[bool]:
    sentences = split_sentences(text.lower())
    return [
        any(
            not is_negated(sentence, *mention.span())
            for sentence in sentences
            for mention in re.finditer(rf"\b(?:dextro|levo)?(?:{stems})\w*", sentence)
        )
        for stems in _INCIDENTAL.values()
    ]


class FindingProbe(Fitted):
    """A ridge regression for each tag on the frozen features, tuned by leaving one study out.

    A tag is stated at the threshold with the best F1, and only if the probe can tell it at all.
    """

    def __init__(self) -> None:
        super().__init__()
        self.weights, self.threshold, self.homes = unfitted(), unfitted(), unfitted()
        self.offset = unfitted()

    @property
    def tells(self) -> np.ndarray:
        return np.isfinite(self.threshold)

    def fit(
        self, features: ImageFeatures, positions: np.ndarray, tags: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give the images that it learned from, and the `scores` that each gets when left out."""
        chosen = np.random.default_rng(0).permutation(len(positions))[:_MOST_STUDIES]
        inputs = np.vstack([_inputs(features, part) for part in features.chunks(positions[chosen])])
        labels = tags[chosen].sum(axis=1) > 0
        centre = inputs.mean(axis=0)
        scale = inverse_spread(inputs.std(axis=0) + 0.1 * inputs.std(axis=0).mean(), centre)
        inputs -= centre
        inputs *= scale

        duals, held_out = _ridge((inputs @ inputs.T).astype(np.float64) / inputs.shape[1], labels)
        self.weights = (inputs.T @ duals.astype(np.float32)) * scale[:, None] / inputs.shape[1]
        self.threshold = np.array(list(map(_threshold, held_out.T, labels.T)))
        self.weights *= self.tells  # those of a rare tag would be a few patients' own features
        self.offset = labels.mean(axis=0) * self.tells - centre @ self.weights

        # A finding goes into the sections that usually state it.
        stated = tags.sum(axis=0)
        self.homes = (stated >= 0.5 * tags.any(axis=1).sum(axis=0)) | (stated == stated.max(axis=0))
        self.homes &= self.tells
        return positions[chosen], held_out

    def scores(self, features: ImageFeatures, positions: np.ndarray) -> np.ndarray:
        """`[image, tag]`: roughly the chance that the report states it."""
        return _inputs(features, positions).astype(np.float64) @ self.weights + self.offset

    def activation(
        self, features: ImageFeatures, positions: np.ndarray, tag_weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A weighted sum of the scores, split exactly: as a mean over tokens, plus over regions."""
        inputs, weights = _inputs(features, positions), self.weights[:, self.tells] @ tag_weights
        tokens = features.tokens(positions, torch.device("cpu")).numpy()
        width = tokens.shape[2]
        slopes = divide(
            np.broadcast_to(weights[:width], inputs[:, :width].shape), inputs[:, :width], 0
        )
        by_region = np.zeros((len(positions), len(REGIONS)))
        parts = inputs[:, width:] * weights[width:]
        by_region[:, _PROBED_REGIONS] = parts.reshape(len(parts), len(_PROBED_REGIONS), -1).sum(2)
        return np.einsum("itc,ic->it", tokens, slopes), by_region

    def forward(self, features: ImageFeatures, positions: np.ndarray) -> np.ndarray:
        found = self.scores(features, positions) > self.threshold
        tags = found[:, None] & self.homes
        tags[..., -2:] = found[:, None, -2:] & tags[..., : len(FINDINGS) - 1].any(
            axis=2, keepdims=True
        )
        return tags


def _inputs(features: ImageFeatures, positions: np.ndarray) -> np.ndarray:
    cpu = torch.device("cpu")
    regions, tokens = features.regions(positions, cpu), features.tokens(positions, cpu)
    return torch.cat([tokens.mean(1), regions[:, _PROBED_REGIONS].flatten(1)], dim=1).sqrt().numpy()


def _ridge(kernel: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Dual weights and leave-one-out scores, each tag at the penalty with the least such error."""
    # A large constant in the kernel is an unpenalised intercept, which leaving one out refits too.
    spectrum, axes = np.linalg.eigh(kernel + 1e4)
    fits = []
    for penalty in np.logspace(-1.5, 1.5, 7):
        duals = axes @ (axes.T @ labels / (spectrum + penalty)[:, None])
        fits.append([duals, duals / (axes**2 @ (1 / (spectrum + penalty)))[:, None]])
    duals, errors = np.array(fits).swapaxes(0, 1)
    best, tag = (errors**2).mean(axis=1).argmin(axis=0), np.arange(labels.shape[1])
    return duals[best, :, tag].T, labels - errors[best, :, tag].T


def _threshold(scores: np.ndarray, labels: np.ndarray) -> float:
    cases = labels.sum()
    if cases == len(labels):
        return -np.inf
    if cases < _FEWEST_CASES or roc_auc_score(labels, scores) < _LEAST_AUC:
        return np.inf
    # At most half as many again as have it: a weak probe's best F1 is to call nearly everyone.
    order = np.argsort(-scores)[: int(1.5 * cases) + 1]
    f1 = np.cumsum(labels[order])[:-1] / (np.arange(1, len(order)) + cases)
    return float(scores[order[f1.argmax() : f1.argmax() + 2]].mean())
