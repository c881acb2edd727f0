import pytest
from hypothesis import given
from hypothesis import strategies as st

from survbind import InputError
from survbind.radiology.regions import SECTIONS
from survbind.radiology.sections import (
    sort_into_sections,
    split_report,
    split_sentences,
    without_repeats,
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A 1.5 cm\n nodule. no edema", ["A 1.5 cm nodule.", "no edema"]),
        (
            "1. Edema. 2. Old fracture of rib 5. Fine.",
            ["Edema.", "Old fracture of rib 5.", "Fine."],
        ),
        ("1. Edema 2. No effusion 3. Scar", ["Edema", "No effusion", "Scar"]),
        ("- Edema\n- Scar\n\nClear", ["Edema", "Scar", "Clear"]),
        ("2.5 cm mass. Scar vs. Edema.", ["2.5 cm mass.", "Scar vs. Edema."]),
        ("Told Dr. Roe at 3 p.m. today.", ["Told Dr. Roe at 3 p.m. today."]),
        ("Seen at 3 p.m. Now clear.No edema.. .", ["Seen at 3 p.m.", "Now clear.", "No edema.."]),
        (" \n. ", []),
    ],
)
def test_sentences(text, expected):
    assert split_sentences(text) == expected


@given(st.text("aB12.)-: \n"))
def test_splitting_loses_no_letter(text):
    assert [*filter(str.isalpha, "".join(split_sentences(text)))] == [*filter(str.isalpha, text)]


@pytest.mark.parametrize(
    ("text", "findings", "impression"),
    [
        (
            "   FINAL REPORT\r\n CHEST, TWO VIEWS\r\n\r\n INDICATION: Cough,\r\n fever.\r\n\r\n"
            " FINDINGS:\r\n\r\n Low\r\n volumes.\r\n\r\n No edema.\r\n\r\n IMPRESSION: Normal.\r\n"
            " NOTIFICATION: Told the ward.\r\n\r\n By telephone.",
            "Low volumes. No edema.",
            "Normal.",
        ),
        ("HISTORY: Pneumonia.\n\nCOMPARISON: None.\n\nClear lungs.", "Clear lungs.", ""),
        ("HISTORY: Fall.\nPORTABLE CHEST: No edema.\nCONCLUSION: Fine.", "No edema.", "Fine."),
        ("INDICATION: Pain. FINDINGS: Scar. IMPRESSION: Old scar.", "Scar.", "Old scar."),
        ("Findings:\nLUNGS: Clear.\nImpression: Fine.", "Lungs: Clear.", "Fine."),
        ("FINDINGS AND IMPRESSION: Edema.", "Edema.", ""),
        ("FINDINGS\nScar.\nIMPRESSION\nOld.", "Scar.", "Old."),
        ("TECHNIQUE: Frontal view.\nIMPRESSION: Edema.", "", "Edema."),
        ("History: Cough. Findings: Scar. Impression: Old.", "Scar.", "Old."),
        ("Findings\nScar.\nImpression\nOld.", "Scar.", "Old."),
        (
            "PATIENT NAME: Jo Roe\nMRN: 1\n\nScar.\nIMPRESSION: Old.\nRADIOLOGIST: X",
            "Scar.",
            "Old.",
        ),
        ("NO EDEMA.", "NO EDEMA.", ""),
        ("", "", ""),
    ],
)
def test_a_whole_report_is_split_by_its_headers(text, findings, impression):
    assert split_report(text) == (findings, impression)


def test_each_sentence_goes_to_one_section_in_order():
    findings = (
        "Two views. Small pericardial effusion. It is new. The lungs are clear. "
        "No consolidation, effusion or pneumothorax. The aorta is tortuous"
    )
    sections = sort_into_sections(findings, "1. Heart disease.")
    assert tuple(sections) == SECTIONS
    assert sections == {
        "lungs": "Two views. The lungs are clear.",
        "pleura": "No consolidation, effusion or pneumothorax.",
        "heart": "Small pericardial effusion. It is new. The aorta is tortuous.",
        "bones": "",
        "impression": "Heart disease.",
    }


def test_the_lexicon_can_be_replaced():
    assert sort_into_sections("Herz normal.", "", {"heart": ["HERZ"]})["heart"] == "Herz normal."
    assert sort_into_sections("Herz normal.", "", {})["lungs"] == "Herz normal."
    with pytest.raises(InputError, match="Did you mean 'bones'"):
        sort_into_sections("", "", {"bone": ["rib"]})
    with pytest.raises(InputError, match="list of terms"):
        sort_into_sections("", "", {"bones": "rib"})


def test_loops_and_a_cut_off_ending_are_removed():
    assert without_repeats("No edema. Scar. no edema . There is") == "No edema. Scar."
    assert without_repeats("There is") == "There is"
    assert without_repeats("") == ""
