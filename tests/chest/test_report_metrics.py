import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from sklearn.metrics import precision_recall_fscore_support

from survbind import InputError
from survbind.metrics import meteor, reports
from survbind.metrics.findings import RuleLabeller
from survbind.metrics.reports import constant_report, score_reports
from survbind.metrics.text import tokenize

DATA = os.environ.get("SURVBIND_DATA")
SENTENCES = [
    "The lungs are clear.",
    "There is no effusion.",
    "There are small effusions, right-sided more than left.",
    "The heart is enlarged.",
    "The heart is large.",
    "There is a 1.5 cm nodule in the left lung.",
    "No pneumothorax is seen.",
    "Old rib fractures are shown.",
]


def invented(count, seed):
    random = np.random.default_rng(seed)
    return [" ".join(random.choice(SENTENCES, random.integers(1, 6))) for _ in range(count)]


def pairs():
    """Invented reports with the edge cases, and real ones too if there are any."""
    generated = [*invented(40, 0), "", "Clear", "Same words.", "Œdème"]
    references = [*invented(40, 1), "Scar.", "Clear lungs.", "Same words.", "Œdème léger."]
    if DATA:
        studies = pd.read_csv(Path(DATA) / "indiana/studies.csv")
        real = list(studies.findings + " " + studies.impression)
        generated, references = generated + real[:100], references + real[100:200]
    return generated, references


def coco(scorer, generated, references, **options):
    tables = (
        {row: [" ".join(tokenize(text))] for row, text in enumerate(texts)}
        for texts in (references, generated)
    )
    return scorer.compute_score(*tables, **options)[0]


def values(*arguments, **options):
    metrics = score_reports(*arguments, **{"meteor": False} | options)
    return {name: metric["value"] for name, metric in metrics.items()}


def test_the_cleaning():
    assert " ".join(tokenize("1. X-ray: 2.5 cm,\nscar/Mass")) == "1 . x-ray 2 . 5 cm scar mass"


@pytest.mark.parametrize("swap", [False, True])
def test_text_metrics_equal_pycocoevalcap(swap):
    texts = [[text or "None" for text in side] for side in pairs()[::-1]] if swap else pairs()
    ours = values(*texts)
    assert [ours[f"bleu_{n}"] for n in range(1, 5)] == pytest.approx(
        coco(Bleu(), *texts, verbose=0)
    )
    assert ours["rouge_l"] == pytest.approx(coco(Rouge(), *texts))
    assert ours["cider"] == pytest.approx(coco(Cider(), *texts))


@pytest.mark.skipif(not shutil.which("java"), reason="Java is not installed")
def test_meteor_equals_pycocoevalcap():
    oracle = Meteor()  # starts Java now, so that the two load their tables side by side
    ours = score_reports(*pairs())["meteor"]
    assert ours["value"] == pytest.approx(coco(oracle, *pairs()))
    assert ours["low"] < ours["value"] < ours["high"]


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (None, "needs `java`"),
        ("echo no memory >&2; exit 1", "no memory"),
        ("echo hello", "scored 0 of 1"),
        (f"exec {shutil.which('sleep')} 60", "did not finish"),
    ],
    ids=["absent", "failing", "silent", "stuck"],
)
def test_meteor_is_undefined_when_java_lets_it_down(script, reason, tmp_path, monkeypatch):
    if script:
        (tmp_path / "java").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "java").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    if reason == "did not finish":
        monkeypatch.setattr(meteor, "_SECONDS_TO_START", 0)
    metric = score_reports(["Scar."], ["Scar."])["meteor"]
    assert metric["value"] is None
    assert reason in metric["reason"]


def test_efficacy_equals_scikit_learn():
    generated, references = pairs()
    labels = map(RuleLabeller(), (references, generated))
    expected = precision_recall_fscore_support(*labels, average="micro")[:3]
    ours = values(generated, references)
    assert [ours[f"rules_{n}"] for n in ("precision", "recall", "f1")] == pytest.approx(expected)


def test_more_studies_of_the_same_patients_do_not_narrow_an_interval():
    generated, references, patients = invented(50, 0), invented(50, 1), list(map(str, range(50)))
    once = score_reports(generated, references, patients, meteor=False)
    thrice = score_reports(
        generated[::-1] * 3, references[::-1] * 3, patients[::-1] * 3, meteor=False
    )
    for name in ("bleu_4", "rouge_l", "rules_f1"):
        assert thrice[name] == pytest.approx(once[name])
        assert once[name]["low"] < once[name]["value"] < once[name]["high"]
    assert thrice["distinct_reports"] == {
        "value": len(set(generated)) / 150,
        "low": None,
        "high": None,
    }


def test_empty_references_are_left_out_and_empty_answers_score_zero():
    generated, references = invented(9, 0), invented(9, 1)
    whole = values(generated, references)
    assert values([*generated, "A.", "B."], [*references, " ", np.nan]) == whole
    assert values(["Scar."], [""]) == dict.fromkeys(whole)
    silent = values([""] * 9, references)
    assert [silent[name] for name in ("bleu_1", "rouge_l", "cider", "rules_f1")] == [0] * 4
    assert silent["rules_precision"] is None
    assert values(["Scar."], ["Scar."])["cider"] is None


def test_lists_of_unequal_length_are_refused():
    with pytest.raises(InputError, match="2 generated reports for 1"):
        score_reports(["a", "b"], ["a"])
    with pytest.raises(InputError, match="2 patient IDs for 1"):
        score_reports(["a"], ["a"], ["p", "q"])


def test_the_constant_report_is_the_best_by_exhaustive_search(monkeypatch):
    training = invented(25, 2)
    best = max(training, key=lambda one: coco(Bleu(), [one] * 25, training, verbose=0)[3])
    assert constant_report([*training, ""]) == best
    assert constant_report([""]) == ""
    monkeypatch.setattr(reports, "_SAMPLE", 10)
    assert constant_report(training) == constant_report(training[::-1])
