"""Simulated clinical text, whose wording follows how far a tumour has spread."""

import numpy as np

_DEPTH = ["the submucosa", "the muscularis propria", "the pericolic fat", "the serosal surface"]
_NODES = ["All nodes are free of tumor", "One node is involved", "Several nodes contain metastases"]
_VESSELS = ["No vascular invasion is seen", "Extensive vascular invasion is present"]
_SITES = ["cecum", "ascending colon", "transverse colon", "sigmoid colon", "rectum"]
_SYMPTOMS = [
    "Found at routine screening, feels well",
    "Occasional bleeding, weight is stable",
    "Fatigue and abdominal pain for months",
    "Marked weight loss and bowel obstruction",
]
_LIVER = ["The liver is clear", "Indeterminate liver lesion", "Multiple liver deposits"]


def pathology_report(random: np.random.Generator, spread: float, patient_id: str) -> str:
    return (
        f"SIMULATED REPORT for {patient_id}\n"
        f"Specimen: Resection of the {random.choice(_SITES)}.\n"
        f"Diagnosis: Adenocarcinoma invading {_graded(random, _DEPTH, spread)}. "
        f"{_graded(random, _VESSELS, spread)}.\n"
        f"Lymph nodes: {_graded(random, _NODES, spread)}.\n"
    )


def clinical_note(random: np.random.Generator, spread: float) -> str:
    symptoms, liver = _graded(random, _SYMPTOMS, spread), _graded(random, _LIVER, spread)
    return f"History: {symptoms}. Findings: {liver}."


def _graded(random: np.random.Generator, phrases: list[str], spread: float) -> str:
    cuts = np.linspace(-1.6, 1.6, len(phrases) + 1)[1:-1]
    return phrases[int(np.digitize(spread + 0.4 * random.standard_normal(), cuts))]
