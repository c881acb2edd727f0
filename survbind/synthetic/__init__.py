"""Simulated cohorts with a known truth, for the demo, the tests and the benchmarks."""

from survbind.synthetic.cohort import Truth, generate_cohort

__all__ = ["Truth", "generate_cohort"]
