"""Seeded property tests of the table reader, the report sectioners and the splitter."""

import csv
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from helpers import save_table
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from survbind import InputError
from survbind.data import ChestXrayDataModule
from survbind.data.splits import assign_folds
from survbind.encoders.sections import DEFAULT_KEYWORDS, split_sections
from survbind.io.tables import read_table
from survbind.radiology.sections import sort_into_sections, split_report

seeded = settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
words = st.text("aZé0 ,;|\t\"'\n=", max_size=8).map(str.strip)
rows = st.lists(st.tuples(words.filter(bool), words, st.integers(-(10**7), 10**7)), min_size=1)
SENTENCES = ["The lungs are clear.", "No effusion.", "Heart size is normal.", "Old rib fracture."]
sentences = st.lists(st.sampled_from([*SENTENCES, "It measures 1.5 cm."]), max_size=6)


@seeded
@given(
    rows,
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(".,"),
    st.booleans(),
)
def test_any_table_reads_back_however_it_was_saved(rows, separator, encoding, end, point, title):
    with Path("table.csv").open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file, delimiter=separator, lineterminator=end)
        writer.writerows([["Our cohort"], []] * title + [["Patient ID", "note", "value"]])
        writer.writerows([id_, note, f"{n / 100:.2f}".replace(".", point)] for id_, note, n in rows)
    table = read_table(Path("table.csv"), "patient_id")
    assert table.cells[:, :2].tolist() == [[id_, note] for id_, note, _ in rows]
    assert table.numbers("value").tolist() == [n / 100 for *_, n in rows]
    assert table.row_numbers[0] == 2 + 2 * title


@seeded
@given(st.binary(max_size=40), st.sampled_from(["csv", "xlsx", "parquet"]))
def test_any_bytes_are_a_table_or_a_message(content, suffix):
    (path := Path(f"table.{suffix}")).write_bytes(b"patient_id,value\n" + content)
    with suppress(InputError):
        table = read_table(path, "patient_id")
        assert table.cells.shape == (len(table.row_numbers), 2)
        assert not np.isinf(table.numbers("value")).any()


@seeded
@given(
    st.lists(st.tuples(st.sampled_from(DEFAULT_KEYWORDS), sentences), max_size=5),
    st.sampled_from([str.upper, str.title, str.lower]),
    st.sampled_from([": ", ":\n", "\n", " :\t"]),
)
def test_a_report_is_cut_at_its_headings_and_nowhere_else(parts, case, colon):
    sections = [f"{case(heading)}{colon}{' '.join(body)}" for heading, body in parts]
    found = split_sections("\n".join(sections), DEFAULT_KEYWORDS)
    assert found == [" ".join(section.split()) for section in sections]


@seeded
@given(sentences, sentences, st.sampled_from([" ", "\n", "\r\n", "\n\n"]), st.booleans())
def test_a_chest_report_keeps_each_sentence_once_and_no_history(findings, impression, gap, first):
    parts = ["FINDINGS:", *findings, "IMPRESSION:", *impression]
    history = ["HISTORY: Pneumonia last year."]
    split = split_report(gap.join(history + parts if first else parts + history))
    assert split == (" ".join(findings), " ".join(impression))

    sections = sort_into_sections(*split)
    assert sections.pop("impression") == " ".join(impression)
    assert Counter(" ".join(sections.values()).split()) == Counter(" ".join(findings).split())
    for sentence, home in zip(SENTENCES, ["lungs", "pleura", "heart", "bones"], strict=True):
        assert sections[home].count(sentence) == findings.count(sentence)


@seeded
@given(st.lists(st.sampled_from([*"aB.:\n 1)-", "FINDINGS", "Impression", "lung"])).map("".join))
def test_a_chest_report_gains_no_letters(text):
    kept = " ".join(sort_into_sections(*split_report(text)).values())
    letters = [Counter(re.findall("[a-z]", own.lower())) for own in (kept, text)]
    assert letters[0] <= letters[1]


@seeded
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 9))), st.integers(2, 5), st.integers(0, 99))
def test_no_group_is_in_two_folds_and_no_fold_is_empty(patients, count, seed):
    event, groups = np.array(patients + [(0, group) for group in range(count)]).T
    folds = assign_folds(event.astype(bool), count, seed, groups)
    assert set(folds) == set(range(count))
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))


@settings(seeded, max_examples=25)
@given(
    st.lists(st.tuples(st.integers(1, 3), st.booleans()), min_size=16, max_size=40), st.randoms()
)
def test_splits_go_by_patient_whatever_the_order_of_rows(patients, random):
    studies = [(f"P{n}", 5, int(e), 60) for n, (k, e) in enumerate(patients) for _ in range(k)]
    results = []
    for order in (studies, random.sample(studies, len(studies))):
        table = pd.DataFrame(order, columns=["patient_id", "time", "event", "age"])
        data = ChestXrayDataModule(save_table(table), numeric=["age"], use=["clinical"], folds=3)
        data.load()
        splits = [data.holdout(), *data.cross_validation()]
        parts = [[set(data.cohort.ids[r]) for r in (s.train, s.validation, s.test)] for s in splits]
        for own in parts:
            assert sum(map(len, own)) == len(set.union(*own)) == len(patients)
        assert sorted(np.concatenate([split.test for split in splits[1:]])) == list(
            range(len(order))
        )
        results.append(parts)
    assert results[0] == results[1]
