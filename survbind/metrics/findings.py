"""The 14 CheXpert findings, and a labeller that reads them from a report by rules."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Protocol

import numpy as np

from survbind.metrics.negation import is_negated
from survbind.radiology.sentences import split_sentences

FINDINGS = (
    "enlarged_cardiomediastinum",
    "cardiomegaly",
    "lung_opacity",
    "lung_lesion",
    "edema",
    "consolidation",
    "pneumonia",
    "atelectasis",
    "pneumothorax",
    "pleural_effusion",
    "pleural_other",
    "fracture",
    "support_devices",
    "no_finding",
)


class Labeller(Protocol):
    """Reads the findings from reports. Its `name` prefixes the metrics that rest on it."""

    name: str

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """Booleans `[len(texts), 14]` in the order of `FINDINGS`; uncertain is positive."""
        ...


# After one of these, an "enlarged" no longer describes the heart or the mediastinum.
_ANOTHER_SUBJECT = (
    r"normal(?! or| to)|unremarkable|with\b|aort|tortuous|hil|pulmonary|lymph|thyroid"
)


def _enlarged(organ: str) -> str:
    """Both word orders. The empty group marks the adjective, as that is what "not" denies."""
    return (
        rf"(?:{organ})\b(?: (?!{_ANOTHER_SUBJECT})\w+){{0,7}}? ()"
        r"(?:enlarge|widen|borderline(?! normal)|(?:large|wide|prominent|increased)"
        r"(?= in size| for| and| with|[.,;]|$))"
        r"|(?:enlarge\w+|widen\w+|large|borderline|prominen\w+|increased?)"
        rf"(?: (?:of|the|in|\w+ly|upper|superior|appearing))* (?:{organ})\b(?! (?:lymph|fat|mass))"
    )


_MENTIONS = {
    "enlarged_cardiomediastinum": _enlarged(r"(?:cardio)?mediastin(?:um|al)"),
    "cardiomegaly": "cardiomegaly|" + _enlarged("heart|cardiac"),
    "lung_opacity": (
        r"opaci|infiltrat|air ?space (?:disease|process)|ground.glass|haziness|reticular"
        r"|interstitial (?:markings|prominence|pattern|(?:lung )?disease)"
    ),
    "lung_lesion": (
        r"nodules?\b|nodular (?:opaci|densit)|mass(?:es)?\b(?! effect)|neoplas|tumou?r|carcinoma"
        r"|metasta|(?:lung|pulmonary|cavitary) lesion"
    ),
    "edema": (
        r"(?<!tissue )o?edema|(?:vascular|pulmonary|venous) congestion|heart failure|chf\b"
        r"|(?:fluid|volume) overload"
    ),
    "consolidation": r"consolidat",
    "pneumonia": r"(?:broncho)?pneumonia|(?<!granulomatous )infecti(?:on|ous)",
    "atelectasis": r"atelecta|(?:lobe|lobar|lung) collapse|collapse of(?: \w+){0,5} (?:lobe|lung)",
    "pneumothorax": r"(?:hydro|hemo)?pneumothora",
    "pleural_effusion": r"(?<!pericardial )(?<!joint )effusion|pleural fluid|hydro(?:pneumo)?thora",
    "pleural_other": (
        r"pleural(?:.parenchymal)? (?:thickening|plaque|scar|calcification)|fibrothorax"
    ),
    "fracture": r"fractur",
    "support_devices": (
        r"(?:tubes?|catheters?|picc|pacemaker|pacer|defibrillator|a?icd|stents?|drains?|port"
        r"|mediport|devices?|(?:central|venous|jugular|subclavian|ij) lines?|prosthetic valve"
        r"|valve (?:prosthesis|replacement))\b"
    ),
}
_PATTERNS = {name: re.compile(rf"\b(?:{p})") for name, p in _MENTIONS.items()}


class RuleLabeller:
    """A finding is present if any sentence mentions it without denying it. Needs no download."""

    name = "rules"

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        labels = np.zeros((len(texts), len(FINDINGS)), dtype=bool)
        for row, text in zip(labels, texts, strict=True):
            row[[FINDINGS.index(f) for s in split_sentences(text) for f in mentions(s)[0]]] = True
        # As in CheXpert, a device is not a pathology. An empty text does not claim a normal chest.
        written = np.array([any(map(str.isalpha, text)) for text in texts], dtype=bool)
        labels[:, -1] = written & ~labels[:, : FINDINGS.index("support_devices")].any(axis=1)
        return labels


@lru_cache(maxsize=2**16)  # reports are mostly stock sentences
def mentions(sentence: str) -> tuple[frozenset[str], frozenset[str]]:
    """The findings that a sentence affirms, and those that it only denies."""
    sentence = sentence.lower()
    found = [
        (finding, is_negated(sentence, mention.start(mention.lastindex or 0), mention.end()))
        for finding, pattern in _PATTERNS.items()
        for mention in pattern.finditer(sentence)
    ]
    affirmed = frozenset(finding for finding, negated in found if not negated)
    return affirmed, frozenset(finding for finding, _ in found) - affirmed
