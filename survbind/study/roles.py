"""For `init`: which columns of a stranger's table hold the id, the outcome and the inputs."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from survbind.errors import InputError
from survbind.io.cells import NO, UNNAMED, YES
from survbind.io.dates import looks_like_dates
from survbind.io.durations import unit_in_header, units_in_cells
from survbind.io.headers import ENDPOINTS, header_words, names_an_outcome
from survbind.io.outcomes import REVERSIBLE
from survbind.io.tables import MISSING_VALUE, Table, column_key, label_key

_ID = (
    r"\b(id|identifier|mrn|barcode|pid|usubjid)\b"
    r"|^(patient|case|subject|participant) ?(id|no|number)?$"
)
_PERSON = r"pat|case|subj|participant|person"
_TIME = r"time|duration|surv|follow|\bfu\b|\btte\b"
_START = r"diagnos|\bdx\b|baseline|start|surgery|resection|random|enrol|admi|index|entry"
_DEATH = r"death|dead|died|deceased|\bdod\b|expired"
_NO_DEATH = r"alive|living|censored"
_RELAPSE = r"relaps|recur|progress"
_EVENT = rf"event|stat|outcome|cens|cnsr|mortal|surviv|{_DEATH}|{_NO_DEATH}|{_RELAPSE}"
_SITE = r"^(site|hospital|cent(er|re)|inst(itution)?|redcap data access group)$"
_NOMINAL = r"\b(race|ethnicity|histology|type|subtype|site|location|marital|code)\b"
_IDENTIFIER = (
    r"\b(accession|phone|telephone|zip|postcode|ssn|nhs|initials|surname)\b"
    r"|\b(hospital|record|chart|study|serial) (no|nr|number)\b|^(no|nr|number)$"
)
# What is jotted down about a patient is often how their follow-up ended.
_REMARKS = r"^(comments?|remarks?|address|((patient|first|last|full) )?name)$"
_FORM_STATUS = " complete$"  # REDCap adds one for each form
_NOT_AN_INPUT = (
    rf"{_ID}|{_IDENTIFIER}|\b(fold|split|unnamed|date|time|duration|redcap)\b|^(index|set|row)$"
    rf"|{_FORM_STATUS}"
)
_MOST_CATEGORIES = 20


@dataclass
class Draft:
    """Settings of a data module, and for some of them, what the user has to look at."""

    settings: dict[str, Any] = field(default_factory=dict)
    doubts: dict[str, str] = field(default_factory=dict)

    def choose(self, key: str, candidates: list[str], what: str) -> str | None:
        """Set `key` if there is exactly one candidate."""
        self.settings[key] = candidates[0] if len(candidates) == 1 else UNNAMED
        if len(candidates) == 1:
            return candidates[0]
        among = f" It may be {' or '.join(candidates)}." if candidates else ""
        self.doubts[key] = f"Name the column of {what}.{among}"
        return None


def id_column(header: list[str], source: object) -> str:
    named = [column for column in header if _says(_ID, column)]
    exact = [column for column in header if column_key(column) == "patient_id"]
    found = exact or [column for column in named if _says(_PERSON, column)] or named
    if len(found) != 1:
        raise InputError(
            f"{source}: it is not clear which column holds the patient's id. Name it with --id, "
            f"from: {', '.join((found or header)[:12])}. If none does, add a column patient_id."
        )
    return found[0]


def draft_outcome(draft: Draft, table: Table, given: Mapping[str, Any], usual: list[str]) -> None:
    """Fill in the outcome, from what is `given`, the `usual` two names, or else the table."""
    outcomes = [column for column in columns_of(table) if names_an_outcome(column)]
    usual_time, usual_event = ([name] * (name in table) for name in usual)
    events = [c for c in outcomes if _says(_EVENT, c) or ENDPOINTS.issuperset(header_words(c))]
    events = [c for c in events if not _says("cause of|reason", c) and not unit_in_header(c)]
    events = [
        c for c in events if 0 < len(_codes(table, c)) <= 3 and not looks_like_dates(table, c)
    ]
    events = [given["event"]] if given.get("event") else usual_event or events
    times = [
        column
        for column in columns_of(table)
        if (_says(_TIME, column) or (column in outcomes and _is_timed(table, column)))
        and len(_codes(table, column)) > 2
        and not _says(_FORM_STATUS, column)
        and is_numeric(table, column)
    ]
    times = usual_time or _same_endpoint(times, events)
    ends = given.get("time") or (times[:1] if len(times) == 1 else [])
    dates = [column for column in outcomes if looks_like_dates(table, column)]
    ends = (
        ends
        or _death_else_visit(times or dates)
        or (dates if not times and len(dates) == 1 else [])
    )

    if ends:
        draft.settings["time"] = ends if len(ends) > 1 else ends[0]
    else:
        draft.choose("time", times, "times or dates of the event or last follow-up")
    if dated := any(looks_like_dates(table, column) for column in ends):
        starts = [c for c in columns_of(table) if _says(_START, c) and looks_like_dates(table, c)]
        starts = [given["baseline"]] if given.get("baseline") else starts
        draft.choose("baseline", starts, "dates from which time counts")
    if len(ends) > 1 and not events and (dated or given.get("time")):
        draft.settings["event"] = None
    elif event := draft.choose("event", _same_endpoint(events, ends), "events"):
        _draft_codes(draft, table, event, given)
        if ends and not given.get("event") and _says(_RELAPSE, event) != _says(_RELAPSE, ends[0]):
            draft.doubts["event"] = f"Make sure that '{event}' is what '{ends[0]}' is the time of."

    units = {unit_in_header(column) for column in ends} - {None}
    units = units or {unit for column in ends for unit in units_in_cells(table, column)}
    draft.settings["time_unit"] = given.get("time_unit") or next(
        iter(sorted(map(str, units))), "days"
    )
    if not (given.get("time_unit") or units or dated):
        draft.doubts["time_unit"] = (
            "The table names no unit. Correct this if times are not in days."
        )


def may_be_an_input(column: str) -> bool:
    return not names_an_outcome(column) and not _says(_REMARKS, column)


def site_columns(table: Table) -> list[str]:
    """A hospital is for scoring within. As an input, it rewards learning where a patient was."""
    return [column for column in columns_of(table) if _says(_SITE, column)]


def clinical_columns(table: Table, taken: list[str]) -> tuple[dict[str, list[str]], list[str]]:
    """The `numeric` and `categorical` columns to propose, and those that are passed over."""
    proposed: dict[str, list[str]] = {"numeric": [], "categorical": []}
    others = []
    for column in columns_of(table):
        if column_key(column) in map(column_key, taken):
            continue
        kinds = len(_codes(table, column))
        timed = unit_in_header(column) and not _says(r"\bage\b|pack", column)
        unfit = not may_be_an_input(column) or timed or _says(_NOT_AN_INPUT, column)
        if unfit or kinds < 2 or looks_like_dates(table, column):
            others.append(column)
        elif is_numeric(table, column) and not (
            _says(_NOMINAL, column) and kinds <= _MOST_CATEGORIES
        ):
            proposed["numeric"].append(column)
        elif kinds <= min(_MOST_CATEGORIES, len(table) - 1):
            proposed["categorical"].append(column)
        else:
            others.append(column)
    return {kind: columns for kind, columns in proposed.items() if columns}, others


def columns_of(table: Table) -> list[str]:
    """Those that a config can name."""
    counts = Counter(table.header)
    return [column for column in table.header if column and counts[column] == 1]


def is_numeric(table: Table, column: str) -> bool:
    """Whether most values are numbers. A stray word is then an error, and makes no category."""
    cells = table.text(column, MISSING_VALUE)
    numbers = sum(
        bool(re.fullmatch(r"[-+<>≤≥~ ]*[.,]?\d[\d.,]*(e[-+]?\d+)?", c, re.I)) for c in cells
    )
    return 2 * numbers > (cells != "").sum() or bool(units_in_cells(table, column))


def _draft_codes(draft: Draft, table: Table, column: str, given: Mapping[str, Any]) -> None:
    codes = _codes(table, column)
    # cBioPortal writes 1:DECEASED and 0:DiseaseFree.
    died = [code for code in codes if re.fullmatch(rf"1:.+|{_DEATH}", code)]
    lived = [code for code in codes if re.fullmatch(rf"0:.+|{_NO_DEATH}", code)]
    keys = "event_values", "censored_values", "competing_values"
    if declared := {key: given[key] for key in keys if given.get(key)}:
        draft.settings |= declared
    elif died and lived and len(died + lived) == len(codes):
        draft.settings |= {"event_values": died, "censored_values": lived}
    elif REVERSIBLE.search(column) or set(codes) - {*YES, *NO}:
        draft.settings |= {"event_values": None, "censored_values": None}
        draft.doubts["event_values"] = (
            f"Say which of {', '.join(codes[:8])} in '{column}' mean an event, and which do not."
        )


def _death_else_visit(columns: list[str]) -> list[str]:
    """The two in that order, if one is of death and the other of the last follow-up."""
    deaths = [column for column in columns if _says(_DEATH, column)]
    visits = [column for column in columns if _says(r"last|follow|\bfu\b", column)]
    paired = len(columns) == 2 and len(deaths) == len(visits) == 1 and deaths != visits
    return deaths + visits if paired else []


def _same_endpoint(candidates: list[str], partners: list[str]) -> list[str]:
    """Beside `os_time` alone, `os_event` is a candidate and `pfs_event` is not."""
    if len(partners) != 1 or not (own := ENDPOINTS.intersection(header_words(partners[0]))):
        return candidates
    named = {column: ENDPOINTS.intersection(header_words(column)) for column in candidates}
    return [c for c in candidates if named[c] == own] or [c for c in candidates if not named[c]]


def _is_timed(table: Table, column: str) -> bool:
    named = unit_in_header(column) or ENDPOINTS.issuperset(header_words(column))
    return bool(named or units_in_cells(table, column))


def _codes(table: Table, column: str) -> list[str]:
    return sorted({label_key(cell) for cell in set(table.text(column, MISSING_VALUE))} - {""})


def _says(pattern: str, column: str) -> bool:
    return bool(re.search(pattern, " ".join(header_words(column))))
