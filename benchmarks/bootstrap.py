"""A C-index with 1,000 resamples of 10,000 simulated patients, beside a loop over lifelines."""

import time

import numpy as np
import pandas as pd
from lifelines.utils import concordance_index

from survbind.metrics.scoring import score

PATIENTS, RESAMPLES = 10_000, 1000

random = np.random.default_rng(0)
risk = random.standard_normal(PATIENTS)
death, follow_up = random.exponential(np.exp(-risk)), random.uniform(0, 1, PATIENTS)
times, event = np.ceil(1000 * np.minimum(death, follow_up)), death <= follow_up

start = time.perf_counter()
ours = score(pd.DataFrame({"time": times, "event": event, "risk": risk}), RESAMPLES)["c_index"]
middle = time.perf_counter()
resamples = (random.integers(PATIENTS, size=PATIENTS) for _ in range(RESAMPLES))
theirs = [concordance_index(times[rows], -risk[rows], event[rows]) for rows in resamples]
end = time.perf_counter()

low, high = np.quantile(theirs, [0.025, 0.975])
print(f"lifelines {end - middle:6.2f} s  {low:.4f} to {high:.4f}")
print(f"survbind  {middle - start:6.2f} s  {ours['low']:.4f} to {ours['high']:.4f}", end="")
print(f"  {(end - middle) / (middle - start):.0f}x, with Uno's C-index and the log-rank test too")
