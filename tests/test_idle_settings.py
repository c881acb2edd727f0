"""No setting is accepted and then ignored."""

import pytest
from helpers import columns_config, save_table, simulated_table

import survbind
from survbind import InputError


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    table = simulated_table(120).assign(site=["north", "south"] * 60)
    table = save_table(table, tmp_path_factory.mktemp("idle") / "table.csv")
    config = columns_config(table, clinical={"numeric": ["ldh"], "categorical": ["stage"]})
    return config | {"trainer": {"max_epochs": 1, "accelerator": "cpu"}}


@pytest.fixture(scope="module")
def run(study, tmp_path_factory):
    return survbind.crossval(study, out=tmp_path_factory.mktemp("run"))


@pytest.mark.parametrize(
    "row",
    [
        {"data": {"seed": 1}},
        {"data": {"folds": 3}},
        {"data": {"group": "site"}},
        {"data": {"horizons": [100]}},
        {"trainer": {"devices": 2}},
    ],
)
def test_a_row_of_a_comparison_cannot_have_a_design_of_its_own(study, row):
    with pytest.raises(InputError, match=r"The row 'other': \w+\.\w+ cannot be set for one row"):
        survbind.compare(study, {"compare": {"models": {"first": {}, "other": row}}})


@pytest.mark.parametrize(
    ("command", "options"),
    [
        (survbind.crossval, {"data.fold": "site", "data.folds": 10}),
        (survbind.crossval, {"data.fold": "site", "data.seed": 1}),
        (survbind.fit, {"data.modalities.clinical.side": "text"}),
        (survbind.compare, {"ckpt_path": "last.ckpt"}),
        (survbind.compare, {"compare.seeds": [1, 2], "seed_everything": 3}),
    ],
)
def test_an_option_that_could_not_change_the_result_is_refused(study, command, options):
    with pytest.raises(InputError, match=f"{list(options)[-1]} would have no effect"):
        command(study, overrides=options)


def test_in_a_config_or_meant_for_another_command_it_is_named(study, caplog):
    survbind.crossval(study, {"data": {"fold": "site", "folds": 10}})
    survbind.fit(study, overrides={"data.seed": 4})
    assert "data.folds has no effect" in caplog.text and "data.seed has no effect" in caplog.text


def test_a_plain_run_names_nothing(study, run, caplog):
    survbind.fit(study, {"data": {"folds": 3}})
    survbind.test(run, overrides={"trainer.accelerator": "cpu"})
    assert "no effect" not in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model.members": 1}, "model.members would have no effect on a trained model"),
        ({"model": "survbind.models.Cox"}, "would have no effect on a trained model"),
        ({"data.fold": "site"}, "data.fold would have no effect"),
        ({"data.modalities.clinical.numeric": ["age"]}, "inputs are fixed"),
        ({"data.subgroups": ["hospital"]}, "no column 'hospital'"),
        ({"data.split": "part"}, "no column 'part'"),
        ({"ckpt_path": "last.ckpt"}, "Give one of them"),
    ],
)
def test_a_trained_model_refuses_what_it_cannot_follow(run, options, message):
    with pytest.raises(InputError, match=message):
        survbind.test(run, overrides=options)


@pytest.mark.parametrize(
    "name",
    [
        "data.seed",
        "data.time_unit",
        "model.learning_rate",
        "model.objective.queue",
        "checkpoint_every",
    ],
)
def test_a_null_is_refused_by_name_where_a_value_is_needed(study, name):
    with pytest.raises(InputError, match=f"{name} cannot be null"):
        survbind.fit(study, overrides={name: None})
