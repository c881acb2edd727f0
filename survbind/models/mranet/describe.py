"""What a trained MRANet says about each image, beside the survival curve."""

from dataclasses import dataclass

import numpy as np
import torch

from survbind.errors import InputError
from survbind.models.mranet.editing import edited
from survbind.models.mranet.network import MRANetwork, for_fusion
from survbind.models.mranet.regional import grad_cam
from survbind.models.mranet.search import generate
from survbind.models.mranet.viewer import Sight
from survbind.radiology.regions import SECTIONS
from survbind.radiology.sections import without_repeats


@dataclass(frozen=True)
class Description:
    """A row for each image; image `i` is that of study `imaged[i]`. None is an untrained task."""

    imaged: np.ndarray
    boxes: np.ndarray
    sources: np.ndarray
    sections: np.ndarray | None
    regional_risk: np.ndarray | None


def studies_at_once(device: torch.device) -> int:
    return 16 if device.type == "cpu" else 64


@torch.no_grad()
def write_reports(network: MRANetwork, sight: Sight) -> np.ndarray:
    """`[image, section]`, with all sections of many studies generated in one batch."""
    settings, language = network.settings.reports, network.language
    if language.key() != network.plan["reports"]["key"]:
        raise InputError(
            f"'{language.name}' does not have the weights that the model was trained with. "
            "Use the same decoder, or train again."
        )
    texts, learned = [], network.plan["reports"]["sections"]
    for images in sight.features.chunks(size=studies_at_once(network.device)):
        sentences = network.read(sight, images).sentences
        assert sentences is not None
        written = generate(
            network.decoder,
            sentences[:, learned].flatten(0, 1),
            settings.beams,
            settings.max_tokens,
            settings.loops,
        )
        texts += [
            without_repeats(text.strip()) for text in language.tokenizer.batch_decode(written)
        ]
    reports = np.full((len(sight.imaged), len(SECTIONS)), "", dtype=object)
    reports[:, learned] = np.array(texts, dtype=object).reshape(-1, len(learned))
    for report in reports if settings.edit else ():
        report[:] = edited(report)
    return reports


def activations(network: MRANetwork, sight: Sight) -> np.ndarray:
    """`[image, region]`: what each region adds to the log hazard, by each path at its weight."""
    linear_weight, network_weight = network.blend.weights
    parts = []
    for images in sight.features.chunks():
        with torch.enable_grad():
            reading = network.read(sight, images)
            own = network.linear_activation(sight, images)
            own = linear_weight * (own - network.typical.mean)
            if reading.regions is not None and "text" in network.plan["fusion"]["inputs"]:
                inputs = network.fusion_inputs(
                    sight.studies.take(sight.imaged[images]), for_fusion(reading)
                )
                own += network_weight * grad_cam(network.fusion(*inputs), reading.regions)
        parts.append(own)
    return np.concatenate(parts)
