"""All the metrics of generated reports, and the constant report that they must beat."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain, repeat

import numpy as np

from survbind.errors import InputError
from survbind.metrics import text
from survbind.metrics.bootstrap import (
    RESAMPLES,
    Metric,
    Metrics,
    interval,
    patient_numbers,
    resampled_sums,
    undefined,
)
from survbind.metrics.findings import Labeller, RuleLabeller
from survbind.metrics.meteor import corpus_meteor, meteor_statistics
from survbind.metrics.undefined import Undefined
from survbind.survival.kaplan_meier import divide

_SAMPLE = 5000
_BLEU = tuple(f"bleu_{order + 1}" for order in range(text.ORDERS))
_EFFICACY = ("precision", "recall", "f1")
_Sums = Callable[[np.ndarray], np.ndarray]
_Draws = dict[str, np.ndarray | str]  # a value and its resamples, or why there is none


def constant_report(training: Sequence[str]) -> str:
    """The training report with the best BLEU-4 when it is given as the answer to all of them.

    Of more than 5,000 reports, a fixed random 5,000 are used. With none, it is "".
    """
    reports = sorted(filter(_is_written, training))
    if len(reports) > _SAMPLE:
        chosen = np.random.default_rng(0).choice(len(reports), _SAMPLE, replace=False)
        reports = [reports[index] for index in chosen]
    if not reports:
        return ""
    tokens = [text.tokenize(report) for report in reports]
    # The k-th use of an n-gram matches once in each report that uses it k times or more, so one
    # table scores every candidate against all the reports.
    uses = [
        [(ngram, k) for ngram, count in text.ngrams(own).items() for k in range(count)]
        for own in tokens
    ]
    users = Counter(use for own in uses for use in own)
    matched = np.zeros((len(reports), text.ORDERS))
    for row, own in zip(matched, uses, strict=True):
        row[:] = np.bincount([len(n) - 1 for n, _ in own], [users[u] for u in own], text.ORDERS)
    lengths = np.array([len(own) for own in tokens])
    generated = len(reports) * np.maximum(0, lengths[:, None] - np.arange(text.ORDERS))
    totals = np.column_stack([matched, generated, np.full(len(reports), lengths.sum())])
    return reports[text.bleu(totals)[:, -1].argmax()]


def score_reports(
    generated: Sequence[str],
    references: Sequence[str],
    patients: Sequence[str] | None = None,
    labeller: Labeller | None = None,
    resamples: int = RESAMPLES,
    meteor: bool = True,
    controls: Mapping[str, Sequence[str]] | None = None,
) -> Metrics:
    """Each metric's value and 95% interval over patients, or the reason that it is undefined.

    A row with no reference is left out, and one with no generated text scores nothing. The
    default labeller is the rules. `meteor=False` saves the seconds that Java takes to start.
    Each of the `controls` is scored too, as `<metric>_<control>`.
    """
    if len(generated) != len(references):
        raise InputError(
            f"There are {len(generated)} generated reports for {len(references)} references. "
            "Give one for each, empty if none was written."
        )
    labeller = labeller or RuleLabeller()
    kept = np.array([_is_written(reference) for reference in references], dtype=bool)
    owners = patient_numbers(patients, len(references))[kept]
    if not kept.any():
        efficacy = (f"{labeller.name}_{name}" for name in _EFFICACY)
        names = (*_BLEU, "meteor", "rouge_l", "cider", *efficacy, "distinct_reports")
        return {name: undefined("no study has a reference report") for name in names}
    sums = partial(resampled_sums, patients=owners, resamples=resamples)
    references, *candidates = (
        [row if isinstance(row, str) else "" for row, keep in zip(rows, kept, strict=True) if keep]
        for rows in (references, generated, *(controls or {}).values())
    )
    theirs, *tokenized = (list(map(text.tokenize, rows)) for rows in (references, *candidates))
    meteors = (
        _meteors(tokenized, theirs, sums) if meteor else repeat(undefined("it was switched off"))
    )
    true = labeller(references)

    metrics: Metrics = {}
    suffixes = ["", *(f"_{control}" for control in controls or {})]
    for suffix, reports, ours, own_meteor in zip(
        suffixes, candidates, tokenized, meteors, strict=False
    ):
        own = _summarised(_overlap(ours, theirs, sums)) | {"meteor": own_meteor}
        own |= _summarised(_efficacy(labeller, reports, true, sums))
        metrics |= {name + suffix: metric for name, metric in own.items()}
    # A resample repeats reports by its nature, so this share has no interval.
    distinct = len(set(map(tuple, tokenized[0]))) / len(theirs)
    return metrics | {"distinct_reports": interval(np.array([distinct]))}


def report_draws(
    candidates: Sequence[Sequence[str]],
    references: Sequence[str],
    patients: Sequence[str],
    resamples: int,
) -> list[dict[str, np.ndarray]]:
    """For each set of reports, each defined metric's value and then its shared resamples."""
    sums = partial(
        resampled_sums, patients=patient_numbers(patients, len(references)), resamples=resamples
    )
    labeller, theirs = RuleLabeller(), list(map(text.tokenize, references))
    true, drawn = labeller(references), []
    for reports in candidates:
        own = _overlap(list(map(text.tokenize, reports)), theirs, sums)
        own |= _efficacy(labeller, reports, true, sums)
        drawn.append({name: draws for name, draws in own.items() if not isinstance(draws, str)})
    return drawn


def _summarised(drawn: _Draws) -> Metrics:
    return {n: undefined(d) if isinstance(d, str) else interval(d) for n, d in drawn.items()}


def _overlap(ours: Sequence[text.Tokens], theirs: Sequence[text.Tokens], sums: _Sums) -> _Draws:
    bleu = text.bleu(sums(np.array(list(map(text.bleu_statistics, ours, theirs)))))
    metrics: _Draws = dict(zip(_BLEU, bleu.T, strict=True))
    metrics["rouge_l"] = _mean(np.array(list(map(text.rouge_l, ours, theirs))), sums)
    if len(set(map(tuple, theirs))) > 1:
        return metrics | {"cider": _mean(text.cider(ours, theirs), sums)}
    return metrics | {"cider": "its weights need at least two different references"}


def _is_written(report: object) -> bool:
    """An empty cell of a table arrives as NaN or None."""
    return isinstance(report, str) and any(map(str.isalpha, report))


def _mean(scores: np.ndarray, sums: _Sums) -> np.ndarray:
    total, count = sums(np.column_stack([scores, np.ones(len(scores))])).T
    return total / count


def _meteors(
    candidates: Sequence[Sequence[text.Tokens]], theirs: Sequence[text.Tokens], sums: _Sums
) -> list[Metric]:
    """All in one call, since Java takes longer to start than to score."""
    try:
        counts = meteor_statistics(list(chain(*candidates)), list(theirs) * len(candidates))
    except Undefined as reason:
        return [undefined(str(reason))] * len(candidates)
    return [interval(corpus_meteor(sums(own))) for own in np.split(counts, len(candidates))]


def _efficacy(labeller: Labeller, reports: Sequence[str], true: np.ndarray, sums: _Sums) -> _Draws:
    """Precision, recall and F1 over every pair of a report and a finding."""
    found = labeller(reports)
    hits, claimed, present = sums(np.stack([found & true, found, true], axis=1).sum(axis=2)).T
    ratios = (
        (hits, claimed, "generated reports"),
        (hits, present, "references"),
        (2 * hits, claimed + present, "reports"),
    )
    return {
        f"{labeller.name}_{name}": divide(top, bottom)
        if bottom[0]
        else f"the labeller found nothing in the {where}"
        for name, (top, bottom, where) in zip(_EFFICACY, ratios, strict=True)
    }
