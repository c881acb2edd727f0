"""The rule labeller against people's labels: NegEx's sentences and Indiana's coded findings.

Reads the folder in SURVBIND_DATA. The rules were developed on NegEx's even rows and on Indiana's
train and val splits, so the odd rows and the test split are the fair figures.
"""

import os
import re
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import precision_recall_fscore_support

from survbind.metrics.findings import FINDINGS, RuleLabeller
from survbind.metrics.negation import is_negated

# Each of our groups of findings, and the codes that stand for it.
CODED = {
    ("cardiomegaly",): {"Cardiomegaly"},
    ("lung_opacity", "consolidation"): {
        "Opacity",
        "Airspace Disease",
        "Consolidation",
        "Infiltrate",
    },
    ("pleural_effusion",): {"Pleural Effusion"},
    ("atelectasis",): {"Pulmonary Atelectasis"},
}


def denies(sentence, concept):
    """The concept is in upper case where it is meant. One that is not found counts as affirmed."""
    pattern = r"\s+".join(map(re.escape, concept.upper().split()))
    found = re.search(pattern, sentence) or re.search(pattern, sentence, re.IGNORECASE)
    return bool(found) and is_negated(sentence, *found.span())


def show(name, true, found):
    precision, recall, f1, _ = precision_recall_fscore_support(true, found, average="binary")
    print(f"{name:46} {sum(true):4} positive  P {precision:.3f}  R {recall:.3f}  F1 {f1:.3f}")


def negex(folder):
    table = pd.read_csv(folder / "negex/sentences.csv")
    return table.assign(
        true=table.label == "Negated", found=list(map(denies, table.sentence, table.concept))
    )


def indiana(studies):
    labels = RuleLabeller()(list(studies.findings + " " + studies.impression))
    found = [labels[:, [FINDINGS.index(name) for name in ours]].any(axis=1) for ours in CODED]
    true = [[bool(c & set(p.split(";"))) for p in studies.problems] for c in CODED.values()]
    return np.array(true), np.array(found)


if __name__ == "__main__":
    folder = Path(os.environ["SURVBIND_DATA"])
    table = negex(folder)
    for name, rows in (("even", table[::2]), ("odd", table[1::2]), ("all", table)):
        show(f"NegEx, {name} rows", rows.true, rows.found)

    studies = pd.read_csv(folder / "indiana/studies.csv")
    start = time.perf_counter()
    RuleLabeller()(list(studies.findings + " " + studies.impression))
    print(f"{len(studies)} reports labelled in {time.perf_counter() - start:.2f} s")
    for name, rows in studies.groupby(studies.split.where(studies.split == "test", "train+val")):
        true, found = indiana(rows)
        for ours, *pair in zip(CODED, true, found, strict=True):
            show(f"Indiana {name}, {'/'.join(ours)}", *pair)
        show(f"Indiana {name}, micro", true.ravel(), found.ravel())
