"""Cutting a report into pieces that an encoder can read whole. No text is dropped."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise

DEFAULT_KEYWORDS = (
    "addendum",
    "assessment",
    "clinical history",
    "clinical information",
    "comment",
    "conclusion",
    "diagnosis",
    "final diagnosis",
    "findings",
    "gross description",
    "histologic grade",
    "histologic type",
    "history",
    "impression",
    "lymph nodes",
    "macroscopic description",
    "margins",
    "microscopic description",
    "specimen",
    "tumor site",
    "tumor size",
)


def split_sections(text: str, keywords: Sequence[str]) -> list[str]:
    """Cut before each keyword that is a heading: one followed by a colon, or alone on its line."""
    starts = []
    if phrases := [
        r"\s+".join(map(re.escape, k.rstrip(": ").split())) for k in keywords if k.strip()
    ]:
        keyword = "(?:" + "|".join(sorted(phrases, key=len, reverse=True)) + ")s?"
        heading = rf"(?<!\w){keyword}[ \t]*[:\N{{FULLWIDTH COLON}}]|^[ \t]*{keyword}[ \t]*$"
        starts = [match.start() for match in re.finditer(heading, text, re.I | re.M)]
    sections = (text[start:end] for start, end in pairwise([0, *starts, len(text)]))
    return [" ".join(words) for section in sections if (words := section.split())]


def split_to_fit(sections: list[str], fits: Callable[[list[str]], list[bool]]) -> list[str]:
    """Halve each section, at the most natural break near its middle, until every piece fits."""
    pieces = [(section, False) for section in sections]
    while unchecked := [text for text, known_to_fit in pieces if not known_to_fit]:
        verdicts = iter(fits(unchecked))
        shorter = []
        for text, known_to_fit in pieces:
            if known_to_fit or next(verdicts) or len(text) == 1:
                shorter.append((text, True))
            else:
                shorter += [(half, False) for half in _halve(text)]
        pieces = shorter
    return [text for text, _ in pieces]


def _halve(text: str) -> tuple[str, str]:
    middle = len(text) // 2
    for separator in (r"[.;!?] ", " "):
        breaks = (match.end() for match in re.finditer(separator, text))
        if nearby := [at for at in breaks if abs(at - middle) <= len(text) // 4]:
            middle = min(nearby, key=lambda at: abs(at - len(text) // 2))
            break
    return text[:middle].strip(), text[middle:].strip()
