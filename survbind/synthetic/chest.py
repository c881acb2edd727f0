"""A simulated chest X-ray cohort: images, their regions' boxes, reports and clinical columns.

The extent of a lung opacity and the clinical values drive a Weibull hazard, equally and
independently. Heart size, effusions and sex have no bearing on it.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from survbind.errors import InputError
from survbind.io.tables import write_table
from survbind.radiology.regions import REGIONS
from survbind.synthetic.chest_drawing import Findings, draw_boxes, draw_chest
from survbind.synthetic.common import draw_outcomes, start_cohort

_SCALE_IN_DAYS = 78.0
_EFFECT = 0.92  # the log hazard ratio of one standard deviation, in either source
_EXTENT_MEAN, _EXTENT_SD = 0.36, 0.344  # of zero for 40% of patients, and 0.2 to 1 for the rest
_SPLITS = np.array(["train"] * 7 + ["val"] + ["test"] * 2)


@dataclass(frozen=True)
class ChestTruth:
    """The table that was written, and the truth about each of its rows.

    Args:
        lesion_side: The patient's `left` or `right`, or an empty string for clear lungs.
    """

    table: Path
    log_hazard_ratio: np.ndarray
    lesion_side: np.ndarray


def generate_chest_cohort(
    folder: str | Path, patients: int = 300, seed: int = 0, size: int = 128
) -> ChestTruth:
    """Write `studies.csv`, the images that it names, of `size` pixels a side, and `boxes.csv`."""
    folder, random = Path(folder), np.random.default_rng(seed)
    if size < 32:
        raise InputError(f"A chest cannot be drawn in {size} pixels. Give a size of 32 or more.")
    start_cohort(folder, patients)
    chests = [_draw_findings(random) for _ in range(patients)]
    extent = (np.array([chest.lesion_extent for chest in chests]) - _EXTENT_MEAN) / _EXTENT_SD
    age, inflammation = random.standard_normal((2, patients))
    log_ratio = _EFFECT * (extent + 0.8 * age + 0.6 * inflammation)
    time, event = draw_outcomes(random, log_ratio, 0.5, _SCALE_IN_DAYS)
    ids = [f"P{number:05d}" for number in range(1, patients + 1)]
    crp = np.round(60 * np.exp(0.4 * inflammation), 1)
    table = pd.DataFrame(
        {
            "patient_id": ids,
            "image": [f"images/{patient}.png" for patient in ids],
            "findings": [_findings_text(random, chest) for chest in chests],
            "impression": [_impression(chest) for chest in chests],
            "age": np.round(62 + 11 * age).astype(int),
            "crp": np.where(random.random(patients) < 0.1, np.nan, crp),
            "sex": random.choice(["female", "male"], patients),
            "time": time,
            "event": event.astype(int),
            "split": np.resize(_SPLITS, patients),
        }
    )

    (folder / "images").mkdir(exist_ok=True)
    rows = []
    for image, chest in zip(table["image"], chests, strict=True):
        boxes = draw_boxes(random, chest)
        Image.fromarray(draw_chest(random, boxes, chest, size)).save(folder / image)
        pixels = np.round(boxes * size, 2)
        rows += [(image, region, *box) for region, box in zip(REGIONS, pixels, strict=True)]
    columns = ["image", "region", "x1", "y1", "x2", "y2"]
    write_table(folder / "boxes.csv", pd.DataFrame(rows, columns=columns))
    write_table(folder / "studies.csv", table)
    sides = np.array([chest.lesion_side for chest in chests])
    return ChestTruth(folder / "studies.csv", log_ratio, sides)


def _draw_findings(random: np.random.Generator) -> Findings:
    side = str(random.choice(["", "left", "right"], p=[0.4, 0.3, 0.3]))
    return Findings(
        lesion_side=side,
        lesion_zone=str(random.choice(["upper", "mid", "lower"])),
        lesion_extent=random.uniform(0.2, 1) if side else 0.0,
        cardiomegaly=random.random() < 0.25,
        effusion_side=str(random.choice(["", "left", "right"], p=[0.8, 0.1, 0.1])),
    )


def _lesion_size(chest: Findings) -> str:
    return ("small", "moderate", "large")[np.digitize(chest.lesion_extent, [0.47, 0.73])]


def _findings_text(random: np.random.Generator, chest: Findings) -> str:
    lungs = ["The lungs are clear.", "The lungs are clear. There is no focal consolidation."]
    if chest.lesion_side:
        lesion = f"{_lesion_size(chest)} opacity in the {chest.lesion_side} {chest.lesion_zone}"
        lungs = [f"There is a {lesion} lung.", f"A {lesion} lung is seen."]
    pleura = ["No pleural effusion or pneumothorax.", "There is no pleural effusion."]
    if side := chest.effusion_side:
        pleura = [
            f"There is a {side} pleural effusion.",
            f"There is a {side} pleural effusion. No pneumothorax.",
        ]
    heart = ["The heart size is normal.", "The heart and mediastinum are normal."]
    if chest.cardiomegaly:
        heart = ["The heart is enlarged.", "The cardiac silhouette is enlarged."]
    bones = ["The bones are intact.", "No acute bony abnormality."]
    return " ".join(random.choice(phrasings) for phrasings in (lungs, pleura, heart, bones))


def _impression(chest: Findings) -> str:
    sentences = []
    if chest.lesion_side:
        sentences.append(f"{_lesion_size(chest).capitalize()} {chest.lesion_side} lung opacity.")
    if chest.effusion_side:
        sentences.append(f"{chest.effusion_side.capitalize()} pleural effusion.")
    if chest.cardiomegaly:
        sentences.append("Cardiomegaly.")
    return " ".join(sentences) or "No acute cardiopulmonary abnormality."
