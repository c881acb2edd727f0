"""Simulated cohorts with a known truth, for the demo, the tests and the benchmarks."""

from survbind.synthetic.chest import ChestTruth, generate_chest_cohort
from survbind.synthetic.cohort import Truth, generate_cohort

__all__ = ["ChestTruth", "Truth", "generate_chest_cohort", "generate_cohort"]
