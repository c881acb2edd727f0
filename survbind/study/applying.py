"""`validate`, `test` and `predict`: a trained model applied to a table."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from survbind.cautions import caution
from survbind.data import ChestXrayDataModule
from survbind.data.base import TableDataModule
from survbind.data.cohort import ROW_NUMBER
from survbind.errors import InputError
from survbind.models import SurvivalModule
from survbind.study import notices
from survbind.study.forecasts import Forecasts, table_of
from survbind.study.layers import Tree
from survbind.study.opening import OpenRun
from survbind.study.result import Result, write_result
from survbind.study.roster import Roster
from survbind.study.time_unit import require_same_time_scale

log = logging.getLogger(__name__)


def apply(command: str, arguments: Sequence[str], layers: Sequence[Tree] = ()) -> Result:
    run = OpenRun.of(command, arguments, layers)
    trained, data, overlap = run.trained, run.load_data(), 0
    if command == "predict":
        if data.is_training_table:
            caution("This is the training table. To score the model, use `survbind test`.")
        parts = [Forecasts.of(trained.folds, data, np.arange(len(data.patients)), "", extras=False)]
    elif command == "validate" and run.roster and data.is_training_table:
        parts = _validation(run, run.roster, data)
    else:
        if not (data.is_training_table or "data.time_unit" in run.config.typed):
            require_same_time_scale(data, trained.folds[0].model, trained.follow_up)
        parts, overlap = _unseen(run, data)
    facts = {"settings": trained.settings, "seen_in_training": overlap}
    with run.writing() as directory:
        result = write_result(directory, data, Forecasts.join(parts), facts, trained.folds[0])
    notices.warn_of_informative_missingness(result.baselines)
    return result


def _unseen(run: OpenRun, data: TableDataModule) -> tuple[list[Forecasts], int]:
    """Each patient by a model that never saw them. Also how many scored ids were in training."""
    rows, label = np.arange(len(data.patients)), "test" if run.command == "test" else "validation"
    if data.split and not len(rows := getattr(data.holdout(), label)):
        raise InputError(
            f"{data.table}: column '{data.split}' marks no patient for `{run.command}`."
        )
    if (roster := run.roster) is None:
        caution(
            "survbind cannot check whether these patients were in training. A model on its own "
            "holds no ids: to check, give its whole run directory as --run."
        )
        return [Forecasts.of(run.trained.folds, data, rows, label)], 0

    saw, known = roster.saw(data.cohort.ids)[rows], roster.recognised(data)[rows]
    new, parts = ~known, []
    if roster.is_crossval and known.any():
        if not data.is_training_table:
            caution(
                f"{known.sum()} of these {len(rows)} ids were in training. They are the same "
                "patients, so each is scored by the fold that never saw them."
            )
        for position, fold in enumerate(run.folds):
            if len(own := rows[known & (saw.argmin(axis=1) == position)]):
                parts.append(Forecasts.of([fold], data, own, fold.name))
    elif known.all():
        new = known  # nobody else could be scored
    elif known.any() and not data.is_training_table:
        caution(
            f"{known.sum()} of these {len(rows)} ids were in training. They are the same patients, "
            "so they are not scored, and are listed in left_out.csv."
        )
        left_out = [(id_, "a part in training") for id_ in data.cohort.ids[rows[known]]]
        data.cohort = replace(data.cohort, left_out=data.cohort.left_out + left_out)
    if new.any():
        parts.append(Forecasts.of(run.trained.folds, data, rows[new], label))

    # Row numbers coincide in any two tables.
    if overlap := int((new & (known if data.id == ROW_NUMBER else saw.any(axis=1))).sum()):
        log.warning(
            "%d of these %d ids were in training. If they are the same patients, the scores are "
            "optimistic: test on others, or use `survbind crossval`.",
            *(overlap, len(rows)),
        )
    return parts, overlap


def _validation(run: OpenRun, roster: Roster, data: TableDataModule) -> list[Forecasts]:
    """The validation split of the training table, or else the inner split."""
    if roster.is_crossval:
        rows = np.empty(0, dtype=int)
    elif roster.validated_on:
        rows = np.flatnonzero(data.cohort.among(np.array(roster.validated_on[0])))
    else:  # format 1 did not keep it, and it can be drawn again only from the same patients
        if isinstance(data, ChestXrayDataModule):
            roster.training_rows(0, data.cohort.ids)
        rows = data.holdout().validation
    if len(rows):
        return [Forecasts.of(run.trained.folds, data, rows, "validation")]

    log.info("Scoring the inner split. It chose the epoch, so use it to compare settings only.")
    parts = []
    for position, fold in enumerate(run.folds):
        if not isinstance(fold.model, SurvivalModule):
            raise InputError("This run has no one validation split. Use `survbind test`.")
        training = data.patients.take(roster.training_rows(position, data.cohort.ids))
        held_out = fold.model.held_out(training)
        unseen = np.flatnonzero(held_out.any(axis=1))
        prediction = fold.model.predict(training.take(unseen), held_out[unseen])
        label = fold.name if roster.is_crossval else "validation"
        parts.append(table_of([prediction], data, training.rows[unseen], label))
    shuffled = pd.concat(parts).sample(frac=1, random_state=0)
    return [Forecasts(shuffled.drop_duplicates("patient_id"), {})]
