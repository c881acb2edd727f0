"""Making one report of sections that were each written without sight of the others."""

import re
from collections.abc import Sequence

import numpy as np

from survbind.metrics.findings import FINDINGS, mentions
from survbind.models.mranet.findings import tags_of
from survbind.radiology.sentences import split_sentences, wording

_ACUTE = {"edema", "consolidation", "pneumonia", "pneumothorax", "pleural_effusion"}
_IN_LUNG = {"lung_opacity", "lung_lesion", "edema", "consolidation", "pneumonia", "atelectasis"}
_NORMAL = r"(?:normal|unremarkable)"
# Statements that deny findings without naming them.
_IMPLIED = {
    r"\blungs\b[\w ]* clear\b(?! of)|\bclear lungs": _IN_LUNG,
    rf"\b(?:heart|cardiac|cardio ?mediastinal)\b.* {_NORMAL}|{_NORMAL} (?:heart|cardi)": {
        "cardiomegaly"
    },
    rf"mediastin.* {_NORMAL}|{_NORMAL}.*mediastin": {"enlarged_cardiomediastinum"},
    r"\bno (?:evidence of )?(?:acute|active) (?:cardiopul|(?:pulmonary )?(?:dis|abn|find|proc))": (
        _ACUTE
    ),
    r"\b(?:normal|negative) (?:chest|exam|study)": set(FINDINGS),
}
_ONLY_ELSEWHERE = re.compile(r"\b(?:other|otherwise|additional|new)\b", re.IGNORECASE)
_SIDE = re.compile(r"\b(?:left|right)\b", re.IGNORECASE)
_THERE_IS = re.compile(r"There (?:is|are) (?!(?:no|of|in|and)\b)\w+ \w")
# What de-identification leaves in place of a word, also when the decoder copies it imperfectly.
_PLACEHOLDER = re.compile(r" ?(?:\[\*.*?(?:\]|$)|[*\]]{2,}|_+|\b[Xx]{3,}\b)")


def edited(sections: Sequence[str]) -> list[str]:
    """The sections less their placeholders, and each sentence that repeats or denies another."""
    sentences = [
        (at, own)
        for at, text in enumerate(sections)
        for own in filter(None, map(_without_placeholders, split_sentences(text)))
    ]
    kept: dict[tuple[str, ...], tuple[int, str]] = {}
    # Those that affirm come first, so that a stock denial never hides a finding.
    for at, own in sorted(sentences, key=lambda pair: not mentions(pair[1])[0]):
        if not any(_denies(own, other) or _denies(other, own) for _, other in kept.values()):
            kept.setdefault(wording(own), (at, own))
    ordered = sorted(kept.values(), key=sentences.index)
    return [" ".join(own for at, own in ordered if at == home) for home in range(len(sections))]


def _without_placeholders(sentence: str) -> str:
    """What is left is often broken, so it is kept only if it states a finding.

    Ruling the tokens out in the search would be worse: it fills the gap with another finding.
    """
    rest, count = _PLACEHOLDER.subn("", sentence)
    if not count:
        return sentence
    rest = rest.lstrip(" ,;:")
    states = _THERE_IS.match(rest) or tags_of(np.array([rest])).any()
    return rest[0].upper() + rest[1:] if states else ""


def _denies(sentence: str, other: str) -> bool:
    affirmed, denied = mentions(sentence)
    denied = denied.union(*(f for cue, f in _IMPLIED.items() if re.search(cue, sentence, re.I)))
    here, there = ({side.lower() for side in _SIDE.findall(text)} for text in (sentence, other))
    if _ONLY_ELSEWHERE.search(sentence) or (here and there and not here & there):
        return False
    # One device may be gone while another stays.
    return bool((denied - affirmed - {"support_devices"}) & mentions(other)[0])
