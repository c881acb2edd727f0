"""`explain`: a page and the weights of each patient."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from tqdm.auto import tqdm

from survbind import cautions
from survbind.attribution.case import Case, weight_tables
from survbind.data.base import TableDataModule
from survbind.data.cohort import ROW_NUMBER
from survbind.errors import InputError
from survbind.io.atomic import write_text
from survbind.io.tables import write_table
from survbind.report.patient import Provenance, patient_page
from survbind.study.cases import Explainer
from survbind.study.layers import Tree
from survbind.study.method import versions
from survbind.study.opening import OpenRun
from survbind.study.options import take_option
from survbind.study.result import left_out_of, write_left_out

_PATIENTS_A_PASS = 64


def explain(arguments: Sequence[str], layers: Sequence[Tree] = ()) -> Path:
    """Give the folder that was written."""
    listed, arguments = take_option(arguments, "--patients")
    asked = _read_ids(listed[-1]) if listed else []
    run = OpenRun.of("explain", arguments, layers)
    data = run.load_data(only=asked)
    ids = _chosen(asked, data)
    with run.writing() as directory:
        write_left_out(directory.path, left_out_of(data))
        _write_pages(directory.path, ids, _explained(run, data, ids))
        directory.finish({"patients": len(ids), "versions": versions()})
    return directory.destination


def _write_pages(
    folder: Path, ids: list[str], explained: Iterator[tuple[str, list[Case], Provenance]]
) -> None:
    summary = {}
    for patient, cases, about in tqdm(explained, "pages", len(ids), unit="patient", disable=None):
        name = file_name(patient)
        page = f"pages/{name}.html"
        write_text(folder / page, patient_page(patient, cases, about))
        for kind, table in weight_tables(cases).items():
            write_table(folder / "weights" / f"{name}.{kind}.csv", table)
        summary[patient] = [{"patient_id": patient, "page": page} | own.summary() for own in cases]
    rows = [row for id_ in ids for row in summary[id_]]
    write_table(folder / "explanations.csv", pd.DataFrame(rows))


def file_name(patient: str) -> str:
    """Safe on any file system. The hash keeps apart ids that differ in case or punctuation."""
    readable = re.sub(r"[^A-Za-z0-9-]+", "_", patient).strip("_-")[:60] or "patient"
    return f"{readable}-{hashlib.sha256(patient.encode()).hexdigest()[:12]}"


def _explained(
    run: OpenRun, data: TableDataModule, ids: list[str]
) -> Iterator[tuple[str, list[Case], Provenance]]:
    """A patient of a cross-validation gets the fold that never saw them."""
    trained, fold_of = run.trained, np.full(len(ids), -1)
    in_training: dict[str, bool | None] = dict.fromkeys(ids)
    if roster := run.roster:
        saw = roster.saw(ids)
        known = pd.Index(ids).isin(data.cohort.ids[roster.recognised(data)])
        fold_of = np.where(known & roster.is_crossval, saw.argmin(axis=1), -1)
        suspect = known if data.id == ROW_NUMBER else saw.any(axis=1)
        in_training = dict(zip(ids, (suspect & (fold_of < 0)).tolist(), strict=True))
    explainer = Explainer(data, max([trained.follow_up, *data.horizons]))
    for fold in np.unique(fold_of):
        folds = trained.folds if fold < 0 else [run.folds[fold]]
        label = "" if fold < 0 else folds[0].name
        group = [ids[position] for position in np.flatnonzero(fold_of == fold)]
        for start in range(0, len(group), _PATIENTS_A_PASS):
            cases: dict[str, list[Case]] = {id_: [] for id_ in group[start:][:_PATIENTS_A_PASS]}
            rows = np.flatnonzero([id_ in cases for id_ in data.cohort.ids])
            for case in explainer.cases(folds, rows, label):
                cases[case.prediction["patient_id"]].append(case)
            for patient, own in cases.items():
                about = Provenance(
                    type(folds[0].model).__name__,
                    label,
                    len(folds),
                    in_training[patient],
                    data.time_unit,
                    data.landmark,
                    data.competing is not None,
                    cautions.given(),
                )
                yield patient, own, about


def _read_ids(text: str) -> list[str]:
    """A YAML list or one id, in which nothing is taken for a number."""
    if not text.lstrip().startswith("["):
        ids = [text]
    else:
        try:
            ids = yaml.load(text, yaml.BaseLoader)
        except yaml.YAMLError:
            ids = []
    if not (isinstance(ids, list) and ids and all(isinstance(id_, str) for id_ in ids)):
        raise InputError(
            f"--patients is {text}, which is not a list of ids. Write '[P1,P2]', with double "
            "quotes around any id that has punctuation."
        )
    return list(dict.fromkeys(id_.strip() for id_ in ids))


def _chosen(asked: list[str], data: TableDataModule) -> list[str]:
    predicted = set(data.cohort.only(asked).ids)
    for patient in (id_ for id_ in asked if id_ not in predicted):
        raise InputError(
            f"{data.table}: patient '{patient}' has no prediction, having "
            f"{dict(data.cohort.left_out)[patient]}. Remove them from --patients."
        )
    return asked or list(dict.fromkeys(data.cohort.ids))
