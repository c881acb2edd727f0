"""Micro-F1 of a run's reports on four findings that the Indiana collection's coders assigned.

Usage: python benchmarks/indiana.py RUN STUDIES.csv. The rule labeller reads the reports.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from labeller import indiana

predictions = pd.read_csv(Path(sys.argv[1]) / "predictions.csv", keep_default_na=False)
studies = (
    pd.read_csv(sys.argv[2], keep_default_na=False).set_index("image").loc[predictions["image"]]
)
generated = studies.assign(findings=predictions["report"].to_numpy(), impression="")
coded, found = (labels.T for labels in indiana(generated))


def micro_f1(found, coded):
    return 2 * (found & coded).sum() / (found.sum() + coded.sum())


random = np.random.default_rng(0)
resamples = [
    micro_f1(found[r], coded[r]) for r in random.integers(len(coded), size=(1000, len(coded)))
]
shuffles = [micro_f1(random.permutation(found), coded) for _ in range(1000)]
low, high = np.quantile(resamples, [0.025, 0.975])
print(f"micro-F1 {micro_f1(found, coded):.3f} ({low:.3f} to {high:.3f})")
print(f"with shuffled images {np.mean(shuffles):.3f}")
