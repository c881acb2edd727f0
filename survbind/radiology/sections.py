"""Sorting a free-text chest report into the sections that the model writes."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache

from survbind.errors import InputError, suggestion
from survbind.radiology.regions import SECTIONS
from survbind.radiology.sentences import finished, split_sentences, without_repeats

__all__ = [
    "DEFAULT_LEXICON",
    "sort_into_sections",
    "split_report",
    "split_sentences",
    "unsigned",
    "without_repeats",
]


def _terms(text: str) -> tuple[str, ...]:
    return tuple(term.strip() for term in text.split(","))


# A term matches the start of a word, so "opaci" covers opacity, opacities and opacification.
DEFAULT_LEXICON: dict[str, tuple[str, ...]] = {
    "lungs": _terms(
        """lung, midlung, pulmonary, lobe, lobar, lingula, airspace, air space, alveol, opaci,
        consolidat, infiltrat, atelecta, pneumoni, edema, oedema, interstiti, emphysem, copd,
        nodul, granulom, scar, fibro, bronch, peribronch, hilar, hilum, hila, perihilar,
        hyperinflat, hyperexpan, hypoinflat, aerat, vascular, congestion, parenchym, retrocardiac,
        basilar, bibasilar, ground glass, ground-glass, diaphragm, hemidiaphragm, subdiaphragm"""
    ),
    "pleura": _terms(
        """pleura, effusion, pneumothora, hydropneumothora, hemothora, haemothora, empyema,
        costophrenic, fissur, chest tube, thoracostomy"""
    ),
    "heart": _terms(
        """heart, cardiac, cardiomegaly, cardiomediastin, cardio mediastin, cardiothoracic,
        mediastin, pneumomediastin, pericardi, pericardial effusion, aort, atri, ventric,
        coronary, cabg, valv, trachea, paratracheal, carina, endotracheal, svc, vena cava,
        cavoatrial, catheter, picc, central line, pacemaker, defibrillator, hiatal, hiatus,
        esophag, oesophag, nasogastric, enteric, atheroscler, vascular calcification"""
    ),
    "bones": _terms(
        """bone, bony, osseous, osteo, skelet, musculoskelet, rib, spine, spinal, vertebra,
        thoracolumbar, clavic, acromioclavic, scapula, humer, shoulder, stern, fractur,
        degenerative, spondyl, scolio, dextroscolio, levoscolio, dextrocurv, levocurv, kypho,
        arthri, deformit, soft tissue, chest wall, subcutaneous emphysema"""
    ),
}

_FINDINGS = r"findings?"
_IMPRESSION = r"impressions?|conclusions?|opinion|summary"
_BOTH = rf"(?:{_FINDINGS}) ?(?:and|/|&) ?(?:{_IMPRESSION})"
_DROPPED = (
    r"(?:clinical |patient )?(?:indications?|history|information|details|question|name|id)"
    r"|mrn|dob|date of birth|accession(?: number)?|referr[a-z ]*|radiologist|comparisons?(?: \w+)?"
    r"|technique|(?:type of )?exam(?:ination)?|study|procedure|reason(?: for[a-z ]*)?|date"
    r"|notifications?|recommendations?(?:\(s\))?|wet read[^:\n]*|(?:final )?addendum"
)
# Known headers count anywhere in upper case, and at the start of a line in any case. The two
# main ones count anywhere with a capital. Other upper-case ones, such as "LUNGS:" or
# "PORTABLE CHEST:", count at the start of a line.
_KNOWN = f"{_BOTH}|{_FINDINGS}|{_IMPRESSION}|{_DROPPED}"
_HEADER = re.compile(
    rf"^[ \t]*((?i:{_KNOWN}))[ \t]*:"
    rf"|^[ \t]*(?=[A-Z])((?i:{_BOTH}|{_FINDINGS}|{_IMPRESSION}))[ \t]*$"
    rf"|^[ \t]*([A-Z][A-Z ,/()&-]{{2,60}}):"
    rf"|\b(?=[A-Z ()/&]+:)((?i:{_KNOWN})):"
    r"|(?<![Cc]linical )\b(Findings|Impression):",
    re.MULTILINE,
)
_BANNER = re.compile(r"^[ \t]*(?:FINAL (?:REPORT|ADDENDUM)|_{5,})[ \t]*$", re.MULTILINE)
_PARAGRAPH = re.compile(r"\n\s*\n")
_SIGNATURE = re.compile(
    r"(?:^|(?<=\. ))[ \t]*(?:(?:this )?report (?:was |has been )?)?(?:electronically |e-)?"
    r"(?:signed|dictated|transcribed|reported|interpreted|read|verified|approved) by\b.*",
    re.IGNORECASE | re.MULTILINE,
)


def unsigned(text: str) -> str:
    """The text less its sign-offs, whose names are common enough for a decoder to learn."""
    return _SIGNATURE.sub(_unless_prose, text)


def _unless_prose(match: re.Match[str]) -> str:
    """A hard wrap can also start a line with "reported by"."""
    return match[0] if match[0].lstrip()[0].islower() else ""


def split_report(text: str) -> tuple[str, str]:
    """The findings and the impression of a whole report, each "" if it has none.

    The indication, history, comparison and the like are dropped: an image cannot tell them.
    """
    text = _BANNER.sub("", "\n".join(text.splitlines()))
    headers = list(_HEADER.finditer(text))
    starts = [header.start() for header in headers] + [len(text)]
    parts: dict[str, list[str]] = {"findings": [], "impression": [], "unheaded": []}
    # An examination's title is all upper case; findings with no header are not.
    if not headers or not text[: starts[0]].isupper():
        parts["unheaded"].append(text[: starts[0]])
    current = "unheaded"
    for header, end in zip(headers, starts[1:], strict=True):
        name, body = next(filter(None, header.groups())).lower().strip(), text[header.end() : end]
        if re.fullmatch(f"{_BOTH}|{_FINDINGS}", name):
            current = "findings"
        elif re.fullmatch(_IMPRESSION, name):
            current = "impression"
        elif re.fullmatch(_DROPPED, name):
            # Such a section is one paragraph, so what follows it may be findings with no header.
            if not parts["impression"]:
                parts["unheaded"] += _PARAGRAPH.split(body.strip())[1:]
            current = "unheaded"
            continue
        elif _votes(name, _frozen(DEFAULT_LEXICON)):
            body = f"{name.capitalize()}: {body}"  # "LUNGS: Clear." needs its subject
        parts[current].append(body)
    findings, impression, unheaded = (" ".join(" ".join(p).split()) for p in parts.values())
    return findings or unheaded, impression


def sort_into_sections(
    findings: str, impression: str, lexicon: Mapping[str, Sequence[str]] = DEFAULT_LEXICON
) -> dict[str, str]:
    """The text of each section, or "" for one that the report omits.

    A sentence of the findings goes to the section with the most terms in it, or the first named
    if they tie. One with no term stays with the sentence before it, which it usually continues,
    or goes to the lungs if it opens the report. A missing full stop is added.
    """
    terms = _frozen(lexicon)
    sections: dict[str, list[str]] = {name: [] for name in SECTIONS}
    home = SECTIONS[0]
    for sentence in split_sentences(findings):
        if votes := _votes(sentence, terms):
            home = votes.most_common(1)[0][0]
        sections[home].append(sentence)
    sections["impression"] += split_sentences(impression)
    return {name: " ".join(map(finished, sentences)) for name, sentences in sections.items()}


_Lexicon = tuple[tuple[str, tuple[str, ...]], ...]


def _frozen(lexicon: Mapping[str, Sequence[str]]) -> _Lexicon:
    for name, terms in lexicon.items():
        if name not in SECTIONS:
            raise InputError(
                f"The lexicon names the unknown section '{name}'. {suggestion(name, SECTIONS)}"
            )
        if isinstance(terms, str):
            raise InputError(f"The lexicon's '{name}' must be a list of terms: write [{terms}].")
    return tuple((name, tuple(terms)) for name, terms in lexicon.items())


def _votes(sentence: str, lexicon: _Lexicon) -> Counter[str]:
    pattern, homes = _compiled(lexicon)
    return Counter(homes[term] for term in pattern.findall(sentence.lower()))


@lru_cache(maxsize=8)
def _compiled(lexicon: _Lexicon) -> tuple[re.Pattern[str], dict[str, str]]:
    homes = {term.lower(): name for name, terms in lexicon for term in terms if term.strip()}
    # Longest first, so that "pericardial effusion" is not also a vote for the pleura.
    choices = "|".join(map(re.escape, sorted(homes, key=len, reverse=True)))
    return re.compile(rf"\b(?:{choices or '(?!)'})"), homes
