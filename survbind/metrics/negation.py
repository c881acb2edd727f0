"""Whether a clinical sentence denies a phrase, in the manner of NegEx (Chapman et al., 2001).

A cue denies what follows it, or what precedes it, as far as the end of the clause.
"""

import re

_SEEN = (
    "seen|identified|visuali[sz]ed|visible|present|evident|apparent|appreciated|demonstrated"
    "|noted|detected|found|observed|shown"
)
_PARTLY = r"(?:partial(?:ly)?|near(?:ly)?|almost|mostly|largely|incomplete(?:ly)?|not)"
_CUES = {
    # The first two kinds come first so that they take the negative word. This one denies only
    # the change: "no change in the effusion" affirms the effusion.
    "steady": (
        r"(?:no|without)(?: \w+){0,2} (?:changes?|increase|decrease|improvement|worsening)"
        r"(?= (?:in|of|since|from)\b|\W*$)"
    ),
    "false": (
        r"not(?: \w+ly)? (?:changed|improved)"
        r"|(?:not|cannot|can't|difficult to)(?: \w+){0,2} (?:excluded?|rule[ds]? out)"
        r"|not (?:only|necessarily|certain|clear|sure)|whether or not|gram[- ]negative"
        rf"|(?:ha(?:s|ve|d) )?{_PARTLY}"
        r"(?: \w+ly| complete| interval| yet)? (?:resol(?:ved|ution)|clear(?:ed|ing))"
    ),
    "backward": (
        rf"(?:not|no longer)(?: \w+ly| well| be| been)* (?:{_SEEN})(?! to\b)"
        r"|(?:is|are|was|were|been|now) (?:absent|negative(?! for)|ruled out(?! for)|excluded"
        r"|removed|denied)"
        r"|(?:has|have|had)(?: \w+){0,2} (?:resolved|cleared)|(?<=\w )resolved(?=\W*$)"
        r"|(?<=: )(?:none|negative|absent|no)(?=\W*$)|(?<=\w )absent(?=\W*$)|(?<=-)free"
    ),
    "forward": (
        r"no|not|without|never|neither|nor|den(?:y|ies|ied|ying)|negative for|(?:free|clear) of"
        r"|absence of|absent|lack of|resolution of|resolved|clearing of|removal of|ruled out for"
        r"|fail(?:s|ed)? to (?:show|reveal|demonstrate)|\w+n't"
    ),
    "stop": (
        r"but|however|although|though|yet|except|apart from|aside from|other than|besides"
        r"|whereas|while|which|who|because|secondary to|due to|(?:cause|source|etiology) (?:of|for)"
        r"|(?<=, )there (?:is|are|was|were)|and (?:there|the patient|he|she|has|had)|positive for"
        r"|(?:with|and) (?:stable|persistent|unchanged|residual|mild|moderate|minimal)"
        r"|(?<=, )(?:stable|persistent|unchanged|mild|moderate|minimal)"
    ),
}
_CUE = re.compile(
    r"\b(?:" + "|".join(f"(?P<{kind}>{cue})" for kind, cue in _CUES.items()) + r")\b|;",
    re.IGNORECASE,
)
# What stands between a phrase and a later cue when the cue is about something else, as in "edema
# is stable and effusion has resolved" or "edema, effusion not seen". A list ends in "and" or "or".
_NEW_SUBJECT = re.compile(
    r"\b(?:is|are|was|were|persists?|remains?)\b.*(?:,|\band\b)"
    r"|(?:,|\bwith)(?!.*(?:\b(?:and|n?or)\b|,)) (?!(?:is|are|was|were|now) )\w",
    re.IGNORECASE,
)


def is_negated(sentence: str, start: int, end: int) -> bool:
    """Whether `sentence[start:end]` is said to be absent. A doubt is not a denial."""
    denied = False
    for cue in _CUE.finditer(sentence):
        if cue.lastgroup == "steady" and cue.start() < start < cue.end() <= end:
            return True
        if cue.end() <= start:
            denied = cue.lastgroup == "forward"
        elif cue.start() >= end:
            if denied or cue.lastgroup != "backward":
                return denied
            return not _NEW_SUBJECT.search(sentence, end, cue.start())
    return denied
