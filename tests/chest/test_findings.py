import os
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import f1_score

from survbind.metrics.findings import FINDINGS, RuleLabeller
from survbind.metrics.negation import is_negated

DATA = os.environ.get("SURVBIND_DATA")


@pytest.mark.parametrize(
    ("sentence", "denied"),
    [
        ("No scar, mass or edema.", True),
        ("NEGATIVE FOR edema", True),
        ("The edema has nearly resolved.", False),
        ("The edema has completely resolved.", True),
        ("The edema, seen before, has resolved.", True),
        ("Scar, edema, or mass is not seen.", True),
        ("Mild edema, mass not seen.", False),
        ("The edema is stable and the effusion has resolved.", False),
        ("No mass, but some edema.", False),
        ("No mass; edema.", False),
        ("Mild edema without effusion.", False),
        ("No interval change in the edema.", False),
        ("Early edema is not excluded.", False),
        ("We cannot rule out edema.", False),
        ("A nodule and edema are noted.", False),
    ],
)
def test_negation(sentence, denied):
    start = sentence.index("edema")
    assert is_negated(sentence, start, start + len("edema")) is denied


def test_no_change_denies_the_change_itself():
    assert is_negated("No ischemic changes.", 3, 19)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The heart is not enlarged. No effusion or\npneumothorax.", {"no_finding"}),
        ("The heart is mildly enlarged. No edema.", {"cardiomegaly"}),
        ("Heart size is normal and the hila are enlarged.", {"no_finding"}),
        ("Widening of the mediastinum.", {"enlarged_cardiomediastinum"}),
        (
            "Opacity, possibly atelectasis or pneumonia.",
            {"lung_opacity", "atelectasis", "pneumonia"},
        ),
        ("No right effusion. Small left effusion.", {"pleural_effusion"}),
        ("Small pericardial effusion.", {"no_finding"}),
        ("A catheter ends in the SVC.", {"support_devices", "no_finding"}),
        ("The chest tube has been removed. Tiny pneumothorax.", {"pneumothorax"}),
        ("Rib fractures with pleural thickening.", {"fracture", "pleural_other"}),
        ("A mass. Edema and consolidation.", {"lung_lesion", "edema", "consolidation"}),
        ("", set()),
    ],
)
def test_the_rules_find_what_a_report_affirms(text, expected):
    (labels,) = RuleLabeller()([text])
    assert {name for name, found in zip(FINDINGS, labels, strict=True) if found} == expected


@pytest.mark.skipif(not DATA, reason="SURVBIND_DATA is not set")
def test_negation_agrees_with_the_labels_of_negex():
    table = pd.read_csv(Path(DATA) / "negex/sentences.csv")
    found = []
    for sentence, concept in zip(table.sentence, table.concept.str.upper(), strict=True):
        start = sentence.find(concept)
        found.append(start >= 0 and is_negated(sentence, start, start + len(concept)))
    assert f1_score(table.label == "Negated", found) >= 0.9
