"""What every simulated cohort needs: a folder of its own, and censored survival times."""

from pathlib import Path

import numpy as np
from scipy.optimize import brentq

from survbind.errors import InputError
from survbind.io.atomic import write_text

WEIBULL_SHAPE = 1.2
_MARK = "SIMULATED.txt"


def start_cohort(folder: Path, patients: int) -> None:
    """Mark the folder as simulated, unless it holds files that could be real."""
    if patients < 1:
        raise InputError("A simulated cohort needs at least one patient.")
    if (folder.is_file() or any(folder.glob("*"))) and not (folder / _MARK).exists():
        raise InputError(
            f"{folder} holds files that are not a simulated cohort. Choose another folder."
        )
    write_text(folder / _MARK, "Every patient in this folder is simulated.\n")


def draw_outcomes(
    random: np.random.Generator, log_ratio: np.ndarray, censored: float, scale_in_days: float
) -> tuple[np.ndarray, np.ndarray]:
    """Times in whole days and events, under a Weibull hazard and independent censoring."""
    death = scale_in_days * (random.exponential(size=len(log_ratio)) / np.exp(log_ratio)) ** (
        1 / WEIBULL_SHAPE
    )
    # Patients enter evenly over a study just long enough to censor the share asked for.
    length = brentq(lambda days: np.minimum(death / days, 1).mean() - censored, 1e-3, 1e12)
    follow_up = random.uniform(0, length, len(death))
    return np.ceil(np.minimum(death, follow_up)).astype(int), death <= follow_up
