"""Cutting the text of a radiology report into sentences."""

import re
from collections.abc import Iterator

# A blank line or a list item ends a sentence; any other line break is a hard wrap.
_BLOCK = re.compile(r"\n\s*\n|\n(?=[ \t]*(?:\d{1,2}[.)]|[-*•])[ \t])")
_MARKER = re.compile(r"(?:\d{1,2}(?:\)|\.(?!\d))|[-*•](?= )|[.!?]+(?!\d))\s*")
_FIRST_ITEM = re.compile(r"(?:^|\. )1[.)] ")
_ENDING = r"[.!?]+[\"')\]]*"
# Dictation often drops the space after a full stop, as in "clear.No effusion".
_STOP = re.compile(rf"{_ENDING}(?= |$)|(?<=[a-z]{{2}})\.(?=[A-Z][a-z ])")
_FINISHED = re.compile(rf"{_ENDING}$")
_NEVER_LAST = re.compile(r"\b(?:drs?|mrs?|ms|prof|st|vs|approx|cf|e\.g|i\.e)\.$", re.IGNORECASE)
_SOMETIMES_LAST = re.compile(r"\b(?:[a-z]\.[a-z]|etc)\.$", re.IGNORECASE)
_WORD = re.compile(r"[^\W_]+")


def split_sentences(text: str) -> list[str]:
    """The sentences, each on one line with its own full stop, and without list numbering."""
    sentences = []
    for block in _blocks(text):
        start = 0
        while start < len(block):
            if marker := _MARKER.match(block, start):
                start = marker.end()
                continue
            end = _end_of_sentence(block, start)
            if _WORD.search(block, start, end):
                sentences.append(block[start:end])
            start = end + block.startswith(" ", end)
    return sentences


def finished(sentence: str) -> str:
    """The sentence with a full stop, so that it stays apart from the next when they are joined."""
    return sentence if _FINISHED.search(sentence) else f"{sentence.rstrip(',;: ')}."


def wording(sentence: str) -> tuple[str, ...]:
    """What two writings of one sentence have in common."""
    return tuple(_WORD.findall(sentence.lower()))


def without_repeats(text: str) -> str:
    """Generated text less its loops, and less a last sentence that the token limit cut short."""
    sentences = split_sentences(text)
    if any(map(_FINISHED.search, sentences)) and not _FINISHED.search(sentences[-1]):
        sentences.pop()
    first: dict[tuple[str, ...], str] = {}
    for sentence in sentences:
        first.setdefault(wording(sentence), sentence)
    return " ".join(first.values())


def _blocks(text: str) -> Iterator[str]:
    for wrapped in _BLOCK.split(text):
        block = " ".join(wrapped.split())
        # A list on one line need not end its items, as in "1. Edema 2. No effusion".
        if first := _FIRST_ITEM.search(block):
            number, start = 2, first.end()
            while item := re.compile(rf" {number}[.)] (?=[A-Z])").search(block, start):
                yield block[: item.start()]
                block, number, start = block[item.end() :], number + 1, 0
        yield block


def _end_of_sentence(block: str, start: int) -> int:
    for stop in _STOP.finditer(block, start):
        end = stop.end()
        tail = max(start, end - 8)
        if _NEVER_LAST.search(block, tail, end):
            continue
        if not _SOMETIMES_LAST.search(block, tail, end) or block[end + 1 : end + 2].isupper():
            return end
    return len(block)
