"""What a column's name says of it."""

import re

ENDPOINTS = frozenset(
    {"os", "pfs", "dfs", "dss", "css", "rfs", "efs", "dmfs", "pfi", "dfi", "ttp", "ttr", "tte"}
)
_OUTCOME = re.compile(
    r"\b(death|dead|died|deceased|dod\b|mortal|surv(iv|time|\b)|alive|cens|cnsr|event|outcome"
    r"|relaps|recur|progress|follow ?up|fu\b|futime|fustat|discharge|length of stay|los\b"
    r"|during|response|time to|(vital|last|final) status|last (contact|seen|visit|known)"
    r"|(disease|tumou?r|cancer) (free|status)|metastasis free)"
    r"|^(status|time)$"
)
# Strict enough for a table of genes and pathways, such as OS9, TTR and "response to hypoxia".
_SURELY_OUTCOME = re.compile(
    r"(os|pfs|dfs|dss|rfs|pfi|dfi)( (time|event|status|days|months|years|cens\w*))*"
    r"|(survival (time|days|months)|censor|vital status|days to (death|last)).*"
)


def header_words(column: str) -> list[str]:
    """`OS (months)`, `os_months` and `OsMonths` all give `os` and `months`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", column)
    return re.findall(r"[^\W\d_]+|\d+", spaced.casefold())


def names_an_outcome(column: str) -> bool:
    """Whether it sounds like something that is known only after baseline."""
    words = header_words(column)
    return not ENDPOINTS.isdisjoint(words) or bool(_OUTCOME.search(" ".join(words)))


def surely_an_outcome(column: str) -> bool:
    return bool(_SURELY_OUTCOME.fullmatch(" ".join(header_words(column))))
