"""BLEU, ROUGE-L and CIDEr-D as pycocoevalcap defines them, for one reference a report.

Each rests on statistics of single reports that add up, so a resample is a weighted sum.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from survbind.survival.kaplan_meier import divide

Tokens = Sequence[str]
Ngrams = Counter[tuple[str, ...]]

ORDERS = 4
_BETA = 1.2
_SIGMA = 6.0
_TOKEN = re.compile(r"[^\W_]+(?:-[^\W_]+)*|\.")


def tokenize(text: str) -> list[str]:
    """The cleaning, on which every score depends.

    Text is put in lower case. A token is a full stop, or a run of letters and digits with its
    inner hyphens; all other punctuation separates tokens and is dropped.
    """
    return _TOKEN.findall(text.lower())


def ngrams(tokens: Tokens) -> Ngrams:
    """The counts of all n-grams up to the fourth order."""
    counts: Ngrams = Counter()
    for order in range(1, ORDERS + 1):
        counts.update(zip(*(tokens[start:] for start in range(order)), strict=False))
    return counts


def bleu_statistics(generated: Tokens, reference: Tokens) -> list[int]:
    """The matched n-grams of each order, the generated ones of each, and the reference's length."""
    matched = [0] * ORDERS
    for ngram, count in (ngrams(generated) & ngrams(reference)).items():
        matched[len(ngram) - 1] += count
    return [*matched, *(max(0, len(generated) - n) for n in range(ORDERS)), len(reference)]


def bleu(totals: np.ndarray) -> np.ndarray:
    """Corpus BLEU-1 to 4, `[..., 4]`, from sums of `bleu_statistics`."""
    matched, generated, reference = np.split(totals, [ORDERS, 2 * ORDERS], axis=-1)
    # The small constants are pycocoevalcap's, and show when an order has no n-gram or no match.
    precision = (matched + 1e-15) / (generated + 1e-9)
    brevity = np.exp(np.minimum(0, 1 - divide(reference, generated[..., :1], otherwise=np.inf)))
    return brevity * np.cumprod(precision, axis=-1) ** (1 / np.arange(1, ORDERS + 1))


def rouge_l(generated: Tokens, reference: Tokens) -> float:
    common = _longest_common_subsequence(generated, reference)
    if not common:
        return 0.0
    return (1 + _BETA**2) * common / (len(generated) + _BETA**2 * len(reference))


def cider(generated: Sequence[Tokens], references: Sequence[Tokens]) -> np.ndarray:
    """Each report's CIDEr-D, with n-grams weighted by their rarity among these references."""
    frequency = Counter(ngram for reference in references for ngram in ngrams(reference))
    rarity = {ngram: math.log(len(references) / count) for ngram, count in frequency.items()}
    unseen = math.log(len(references))

    scores = []
    for ours, theirs in zip(generated, references, strict=True):
        shared, our_square, their_square = ([0.0] * ORDERS for _ in range(3))
        our_counts = ngrams(ours)
        for ngram, count in our_counts.items():
            our_square[len(ngram) - 1] += (count * rarity.get(ngram, unseen)) ** 2
        for ngram, count in ngrams(theirs).items():
            order, square = len(ngram) - 1, rarity[ngram] ** 2
            their_square[order] += count**2 * square
            shared[order] += min(count, our_counts.get(ngram, 0)) * count * square
        cosines = (
            dot / math.sqrt(a * b)
            for dot, a, b in zip(shared, our_square, their_square, strict=True)
            if dot
        )
        penalty = math.exp(-((len(ours) - len(theirs)) ** 2) / (2 * _SIGMA**2))
        scores.append(10 * penalty * sum(cosines) / ORDERS)
    return np.array(scores)


def _longest_common_subsequence(a: Tokens, b: Tokens) -> int:
    """Its length, with a whole row of the usual table held in the bits of one integer."""
    places: dict[str, int] = {}
    for place, token in enumerate(a):
        places[token] = places.get(token, 0) | 1 << place
    row = every = (1 << len(a)) - 1
    for token in b:
        matches = row & places.get(token, 0)
        row = ((row + matches) | (row - matches)) & every
    return len(a) - row.bit_count()
