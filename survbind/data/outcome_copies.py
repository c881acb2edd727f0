"""Input columns that are the outcome in disguise."""

import numpy as np
import pandas as pd

from survbind import problems
from survbind.cautions import caution
from survbind.data.patients import MISSING_CATEGORY, Records
from survbind.io.outcomes import Outcomes
from survbind.io.tables import Table

_FEWEST_PATIENTS = 20
_FEWEST_OF_A_KIND = 5
_EXACT = 0.99999
_SUSPECT_CORRELATION = 0.9
_SUSPECT_AUC = 0.95


def screen_columns(table: Table, names: list[str], records: Records, outcomes: Outcomes) -> None:
    """Refuse a copy of the time or the event, on any scale, and warn of a near copy."""
    known = ~np.isnan(outcomes.time)
    if known.sum() < _FEWEST_PATIENTS:
        return
    time, event = outcomes.time[known], outcomes.event[known]
    rates = [_event_rates(codes, event) for codes in records.categories[known].T]
    ranks = pd.DataFrame(np.column_stack([records.numbers[known], *rates])).rank()
    given = ranks.notna().to_numpy()
    count, events = given.sum(axis=0), event @ given.astype(int)

    # Spearman's correlations, each over the patients who have a value.
    with_time = _correlation(ranks, pd.DataFrame(np.where(given, time[:, None], np.nan)).rank())
    with_event = _correlation(ranks, pd.DataFrame(np.where(given, event[:, None], np.nan)))
    with_event *= np.minimum(events, count - events) >= _FEWEST_OF_A_KIND
    pairs = np.maximum(events * (count - events), 1)
    auc = (ranks[event].sum().to_numpy() - events * (events + 1) / 2) / pairs
    auc = np.maximum(auc, 1 - auc)
    # Among many columns and few patients, some agree by chance.
    chance = (2.5 + np.sqrt(2 * np.log(len(names)))) / np.sqrt(np.maximum(count, 1))
    chance[count < _FEWEST_PATIENTS] = np.inf

    for position in np.flatnonzero(np.maximum(with_time, with_event) > chance):
        column = f"'{names[position]}'"
        place = f"{table.path}: column {column}"
        advice = "That is leakage, unless it was known at baseline: remove it from the inputs."
        if max(with_time[position], with_event[position]) > _EXACT:
            what = "time" if with_time[position] > _EXACT else "event"
            problems.report(
                f"{place} is a copy of the outcome's {what}, in other units or codes. That is "
                "leakage: remove it from the inputs."
            )
        elif with_time[position] > _SUSPECT_CORRELATION:
            found = f"has a rank correlation of {with_time[position]:.2f} with the outcome's time"
            caution(f"{place} {found}. {advice}", f"Column {column} {found}. {advice}")
        elif with_event[position] > chance[position] and auc[position] > _SUSPECT_AUC:
            found = f"predicts the event, at an AUC of {auc[position]:.2f}"
            caution(f"{place} {found}. {advice}", f"Column {column} {found}. {advice}")


def _event_rates(codes: np.ndarray, event: np.ndarray) -> np.ndarray:
    """Each patient's category as its share of events. One too rare to have a share is a gap."""
    _, category, sizes = np.unique(codes, return_inverse=True, return_counts=True)
    usable = (codes != MISSING_CATEGORY) & (sizes[category] >= _FEWEST_OF_A_KIND)
    return np.where(usable, (np.bincount(category, event) / sizes)[category], np.nan)


def _correlation(first: pd.DataFrame, second: pd.DataFrame) -> np.ndarray:
    """The size of each pair of columns' correlation, or 0 where one is constant."""
    a, b = (np.nan_to_num((frame - frame.mean()).to_numpy()) for frame in (first, second))
    spread = np.sqrt((a * a).sum(axis=0) * (b * b).sum(axis=0))
    return np.abs((a * b).sum(axis=0)) / np.where(spread > 1e-9, spread, np.inf)
