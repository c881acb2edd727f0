"""A simulated cancer cohort: slides and scans or their features, reports, notes and columns.

Two hidden factors drive a Weibull hazard, along with age. Slides and scans show the tumour's
aggressiveness; reports, notes and stage show its spread. Each does so with its own noise.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from survbind.errors import InputError
from survbind.io.atomic import write_text
from survbind.io.tables import write_table
from survbind.synthetic.common import WEIBULL_SHAPE, draw_outcomes, start_cohort
from survbind.synthetic.reports import clinical_note, pathology_report
from survbind.synthetic.slides import draw_slide, write_slide
from survbind.synthetic.volumes import draw_scan, write_volume

Signal = Literal["linear", "focal"]
_SCALE_IN_DAYS = 2000.0
_FOCAL_TILES = 3
_TRAITS = 6
_SLIDE_MICRONS = 672
_SCAN_SUFFIXES = (".nii.gz", ".nrrd", ".nii.gz", "", ".nii.gz")  # none: a DICOM series


@dataclass(frozen=True)
class Truth:
    """The table that was written, and each of its patients' true log hazard ratio."""

    table: Path
    log_hazard_ratio: np.ndarray

    def survival(self, days: float) -> np.ndarray:
        return np.exp(-((days / _SCALE_IN_DAYS) ** WEIBULL_SHAPE) * np.exp(self.log_hazard_ratio))


def generate_cohort(
    folder: str | Path,
    patients: int = 400,
    seed: int = 0,
    signal: Signal = "linear",
    censored: float = 0.65,
    missing: float = 0.3,
    tiles: int = 30,
    width: int = 32,
    raw: bool = False,
) -> Truth:
    """Write `patients.csv` and the files that it names.

    Args:
        signal: `linear` shifts every tile of a slide. `focal` shifts three tiles, in either of
            two opposite directions, so that no linear function of a mean tile shows it.
        censored: The expected share of censored patients. Censoring is independent of all else.
        missing: The chance of lacking a scan, and of lacking notes. For a hub, a third of it.
        tiles: The mean number of vectors in a slide.
        width: Of slide and scan vectors.
        raw: Write pyramidal slides and CT scans in place of their features.
    """
    if raw and signal != "linear":
        raise InputError("Raw slides and scans are simulated with the linear signal alone.")
    folder, random = Path(folder), np.random.default_rng(seed)
    start_cohort(folder, patients)
    aggressiveness, spread, age = random.standard_normal((3, patients))
    log_ratio = 1.0 * aggressiveness + 0.6 * spread + 0.3 * age
    time, event = draw_outcomes(random, log_ratio, censored, _SCALE_IN_DAYS)
    ids = [f"P{number:05d}" for number in range(1, patients + 1)]
    table = pd.DataFrame({"patient_id": ids, "time": time, "event": event.astype(int)})

    def seen(factor: np.ndarray, noise: float) -> np.ndarray:
        return factor + noise * random.standard_normal(patients)

    table["age"] = np.round(64 + 10 * age).astype(int)
    table["sex"] = random.choice(["female", "male"], patients)
    table["stage"] = np.array(["I", "II", "III", "IV"])[np.digitize(seen(spread, 1.0), [-1, 0, 1])]
    table.loc[random.random(patients) < missing / 3, "stage"] = ""

    # Traits that both images show and that have no bearing on survival.
    traits = random.standard_normal((patients, _TRAITS))
    images = {
        "slide": _Imager(random, width, tiles, signal, seen(aggressiveness, 0.4), traits),
        "scan": _Imager(random, width, 4, "linear", seen(aggressiveness, 1.0), traits),
    }
    if signal == "focal":
        images["scan"].level = random.standard_normal(patients)
    in_report, in_notes = seen(spread, 0.4), seen(spread, 0.8)

    for column, lacking in (("slide", 1 / 3), ("scan", 1), ("report", 1 / 3), ("notes", 1)):
        cells = [""] * patients
        for row in np.flatnonzero(random.random(patients) >= missing * lacking).tolist():
            if column == "notes":
                cells[row] = clinical_note(random, in_notes[row])
            elif column == "report":
                cells[row] = f"reports/{ids[row]}.txt"
                write_text(folder / cells[row], pathology_report(random, in_report[row], ids[row]))
            elif raw:
                cells[row] = _write_raw(
                    random, folder, column, ids[row], row, images[column].level[row]
                )
            else:
                cells[row] = f"{column}s/{ids[row]}.npy"
                (folder / cells[row]).parent.mkdir(parents=True, exist_ok=True)
                np.save(folder / cells[row], images[column].bag(row))
        table[column] = cells
    table["split"] = np.where(np.arange(patients) % 4 == 3, "test", "train")
    write_table(folder / "patients.csv", table)
    return Truth(folder / "patients.csv", log_ratio)


def _write_raw(
    random: np.random.Generator, folder: Path, column: str, name: str, row: int, level: float
) -> str:
    (folder / f"{column}s").mkdir(exist_ok=True)
    if column == "slide":
        cell = f"slides/{name}.svs"
        write_slide(folder / cell, draw_slide(random, level, _SLIDE_MICRONS), 1.0)
    else:
        cell = f"scans/{name}{_SCAN_SUFFIXES[row % len(_SCAN_SUFFIXES)]}"
        write_volume(folder / cell, *draw_scan(random, level))
    return cell


class _Imager:
    """Draws bags of unit noise around a patient's traits, shifted by their `level`."""

    def __init__(
        self,
        random: np.random.Generator,
        width: int,
        size: int,
        signal: Signal,
        level: np.ndarray,
        traits: np.ndarray,
    ) -> None:
        self.random, self.size, self.signal, self.level = random, size, signal, level
        directions = random.standard_normal((2 + _TRAITS, width))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        self.lesion, self.severity = directions[:2]
        self.background = traits @ directions[2:]

    def bag(self, row: int) -> np.ndarray:
        count = max(_FOCAL_TILES, self.random.poisson(self.size))
        bag = self.random.standard_normal((count, len(self.lesion)), dtype=np.float32)
        bag += self.background[row]
        if self.signal == "linear":
            bag += self.level[row] * self.severity
        else:
            extent = self.random.choice([-1, 1]) * max(0, 5 + 2.5 * self.level[row])
            focus = self.random.choice(count, _FOCAL_TILES, replace=False)
            bag[focus] += 3 * self.lesion + extent * self.severity
        return bag
