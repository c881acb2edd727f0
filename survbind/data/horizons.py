"""The times at which survival is reported."""

import numpy as np

from survbind.io.durations import TimeUnit
from survbind.survival.grid import follow_up

_PER_YEAR = {"hours": 8760, "days": 365, "weeks": 52, "months": 12, "years": 1}


def default_horizons(time: np.ndarray, unit: TimeUnit) -> list[float]:
    """Those of 1, 3 and 5 years that follow-up reaches; failing that, its rounded quartiles."""
    reach = np.quantile(time, 0.95)
    usual = [float(years * _PER_YEAR[unit]) for years in (1, 3, 5)]
    if usual[0] <= reach:
        return [horizon for horizon in usual if horizon <= reach]
    # Where follow-up was cut at 28 days, that is the horizon, and not 30.
    end = follow_up(time) if time.any() else 0.0
    end = end if end in time else float(f"{end:.2g}")
    quartiles = np.quantile(time, [0.25, 0.5, 0.75])
    rounded = {end if own == end else min(float(f"{own:.1g}"), end) for own in quartiles}
    return sorted(rounded - {0.0}) or usual[:1]
