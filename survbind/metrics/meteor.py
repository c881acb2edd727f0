"""METEOR 1.5, by the Java program that the optional package pycocoevalcap ships.

The program aligns each pair of reports, and its counts are summed and scored here, so that
resamples cost nothing. The package's own wrapper is not used: it hangs if Java dies.
"""

import importlib.util
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from survbind.metrics.text import Tokens
from survbind.metrics.undefined import Undefined
from survbind.survival.kaplan_meier import divide

# Its parameters for English, and the worth of exact, stem, synonym and paraphrase matches.
_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75
_STAGES = np.array([1.0, 0.6, 0.8, 0.6])
# Its counts come in pairs of generated and reference, apart from the chunks.
_WORDS, _FUNCTION_WORDS, _MATCHES = slice(0, 2), slice(2, 4), slice(4, 20)
_CHUNKS, _MATCHED_WORDS, _COUNTS = 20, slice(21, 23), 23
_SECONDS_TO_START, _SECONDS_A_REPORT = 180.0, 0.5


def meteor_statistics(generated: Sequence[Tokens], references: Sequence[Tokens]) -> np.ndarray:
    """The program's counts for each report. Raises `Undefined` if it cannot give them."""
    lines = [
        f"SCORE ||| {' '.join(theirs)} ||| {' '.join(ours)}\n"
        for ours, theirs in zip(generated, references, strict=True)
    ]
    # Java prints its own notices to the same stream.
    rows = [row for row in map(str.split, _run(lines)) if len(row) == _COUNTS and _numeric(row)]
    if len(rows) != len(lines):
        raise Undefined(f"Java METEOR scored {len(rows)} of {len(lines)} reports")
    counts = np.array(rows, dtype=float)
    # A report that matches whole and in order is not fragmented.
    whole = (counts[:, _MATCHED_WORDS] == counts[:, _WORDS]).all(axis=1)
    counts[whole & (counts[:, _CHUNKS] == 1), _CHUNKS] = 0
    return counts


def corpus_meteor(totals: np.ndarray) -> np.ndarray:
    """The score of each row of summed `meteor_statistics`."""
    function_words = totals[:, _FUNCTION_WORDS]
    length = _DELTA * (totals[:, _WORDS] - function_words) + (1 - _DELTA) * function_words
    matches = totals[:, _MATCHES].reshape(-1, len(_STAGES), 2, 2)
    matched = np.einsum("rskt,s,k->rt", matches, _STAGES, [_DELTA, 1 - _DELTA])
    precision, recall = divide(matched, length, otherwise=0).T
    mean = divide(precision * recall, _ALPHA * precision + (1 - _ALPHA) * recall, otherwise=0)
    fragmentation = divide(totals[:, _CHUNKS], totals[:, _MATCHED_WORDS].mean(axis=1), otherwise=0)
    return mean * (1 - _GAMMA * fragmentation**_BETA)


def _numeric(row: list[str]) -> bool:
    return all(field.replace(".", "", 1).isdecimal() for field in row)


def _run(lines: list[str]) -> list[str]:
    package = importlib.util.find_spec("pycocoevalcap")
    folders = (package and package.submodule_search_locations) or []
    jars = [jar for folder in folders for jar in Path(folder).glob("meteor/meteor-1.5.jar")]
    if not jars:
        raise Undefined("METEOR needs Java and `pip install pycocoevalcap`")
    if not (java := shutil.which("java")):
        raise Undefined("METEOR needs `java` on the PATH")
    options = ["-Xmx2G", "-Dfile.encoding=UTF-8"]
    limit = _SECONDS_TO_START + _SECONDS_A_REPORT * len(lines)
    try:
        result = subprocess.run(
            [java, *options, "-jar", jars[0], "-", "-", "-stdio", "-l", "en", "-norm"],
            input="".join(lines),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=limit,
        )
    except subprocess.TimeoutExpired:
        raise Undefined(f"Java METEOR did not finish in {limit:.0f} s") from None
    except OSError as error:
        raise Undefined(f"Java did not start ({error})") from None
    if result.returncode:
        cause = (result.stderr.strip() or f"exit status {result.returncode}").splitlines()[0]
        raise Undefined(f"Java METEOR failed ({cause})")
    return result.stdout.splitlines()
