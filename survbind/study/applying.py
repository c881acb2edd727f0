"""`validate`, `test` and `predict`: a trained model applied to a table."""

import logging
from collections.abc import Sequence

import numpy as np
import pandas as pd

from survbind.data.base import TableDataModule
from survbind.errors import InputError
from survbind.models import SurvivalModule
from survbind.study import notices
from survbind.study.forecasts import Forecasts, table_of
from survbind.study.layers import Tree
from survbind.study.opening import OpenRun
from survbind.study.result import Result, write_result
from survbind.study.trained import Trained, TrainedFold

log = logging.getLogger(__name__)


def apply(command: str, arguments: Sequence[str], layers: Sequence[Tree] = ()) -> Result:
    run = OpenRun.of(command, arguments, layers)
    trained, data = run.trained, run.load_data()
    parts, overlap = _forecasts(command, trained, data, run.same_table)
    facts = {"settings": trained.settings, "seen_in_training": overlap}
    with run.writing() as directory:
        result = write_result(directory, data, Forecasts.join(parts), facts, trained.folds[0].model)
    notices.warn_of_informative_missingness(result.baselines)
    return result


def _forecasts(
    command: str, trained: Trained, data: TableDataModule, same_table: bool
) -> tuple[list[Forecasts], int]:
    """Also how many of the scored patients were in training, where that is a surprise."""
    rows = np.arange(len(data.patients))
    if command == "predict":
        if same_table and trained.saw(data.cohort.ids).any():
            log.warning("This is the training table. To score the model, use `survbind test`.")
        return [Forecasts.of(trained.folds, data, rows, "", extras=False)], 0

    saw = trained.saw(data.cohort.ids)
    marked = np.empty(0, dtype=int)
    if data.split:
        marked = data.holdout().test if command == "test" else data.holdout().validation
    elif same_table and len(trained.folds) == 1 and command == "test":
        marked = np.flatnonzero(~saw[:, 0])
    elif same_table and len(trained.folds) == 1:
        _require_all_of(trained.folds[0], data.cohort.ids[saw[:, 0]])
        marked = data.holdout().validation
    if len(marked):
        rows = marked
    elif same_table and command == "validate":
        return _inner_validation(trained, data, saw), 0
    elif same_table and len(trained.folds) > 1:
        unseen = [
            (f, np.flatnonzero(~seen & saw.any(1)))
            for f, seen in zip(trained.folds, saw.T, strict=True)
        ]
        return [Forecasts.of([fold], data, own, fold.name) for fold, own in unseen if len(own)], 0
    elif data.split:
        raise InputError(f"{data.table}: column '{data.split}' marks no patient for `{command}`.")

    overlap = 0 if same_table and command == "validate" else int(saw[rows].any(axis=1).sum())
    if overlap:
        log.warning(
            "%d of these %d ids were in training. If they are the same patients, the scores are "
            "optimistic: remove them from the table.",
            *(overlap, len(rows)),
        )
    return [
        Forecasts.of(trained.folds, data, rows, "test" if command == "test" else "validation")
    ], overlap


def _inner_validation(trained: Trained, data: TableDataModule, saw: np.ndarray) -> list[Forecasts]:
    """Each training patient, by the members that held them out in one of their folds."""
    log.info("Scoring the inner split. It chose the epoch, so use it to compare settings only.")
    parts = []
    for fold, seen in zip(trained.folds, saw.T, strict=True):
        if not isinstance(fold.model, SurvivalModule):
            raise InputError("This run has no one validation split. Use `survbind test`.")
        _require_all_of(fold, data.cohort.ids[seen])
        training = data.in_order_of_ids(np.flatnonzero(seen))
        held_out = fold.model.held_out(training)
        unseen = np.flatnonzero(held_out.any(axis=1))
        prediction = fold.model.predict(training.take(unseen), held_out[unseen])
        label = fold.name if len(trained.folds) > 1 else "validation"
        parts.append(table_of([prediction], data, training.rows[unseen], label))
    shuffled = pd.concat(parts).sample(frac=1, random_state=0)
    return [Forecasts(shuffled.drop_duplicates("patient_id"), {})]


def _require_all_of(fold: TrainedFold, seen: np.ndarray) -> None:
    """A drawn split can be drawn again only from the same patients."""
    if len(set(seen)) != len(fold.trained_on):
        raise InputError("The validation split needs every training patient. Remove --data.use.")
