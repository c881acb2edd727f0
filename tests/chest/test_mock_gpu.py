"""Every model on a mock GPU, from training to explanation, against the same on a CPU."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import numbers, of_class
from mock_gpu import GPU, mock_gpu

import survbind
from survbind.study.trained import Trained

pytestmark = pytest.mark.usefixtures("without_java")
ON_GPU = {"trainer.accelerator": "auto"}


def assert_runs_on_the_gpu(monkeypatch, *layers):
    devices, save = set(), Trained.save

    def watched(trained, folder, shareable):
        devices.add(trained.folds[0].model.device)
        save(trained, folder, shareable)

    monkeypatch.setattr(Trained, "save", watched)
    with mock_gpu():
        options = {"data.features": "store", "data.split": "split", "checkpoint_every": 0}
        run = survbind.fit(*layers, out="run", overrides=ON_GPU | options)
        survbind.explain("run", patients=[run.predictions.patient_id[0]])
    assert devices == {GPU}
    on_cpu = survbind.predict("run").predictions.merge(run.predictions[["patient_id"]])
    pd.testing.assert_frame_equal(numbers(on_cpu), numbers(run.predictions), atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda gpu: gpu + torch.ones(2),
        lambda gpu: np.asarray(gpu.exp()),
        lambda gpu: torch.ones(2)[gpu.long()],
        lambda gpu: torch.nn.Linear(2, 2)(gpu),
    ],
)
def test_the_mock_refuses_what_cuda_does(mistake):
    with mock_gpu(), pytest.raises(AssertionError):
        mistake(torch.ones(2).to(GPU))


@pytest.mark.parametrize(
    "model",
    [
        of_class("models.SurvBind", linear=False, architecture={"components": 8}),
        of_class("models.SurvBind", recalibrate=False),
        of_class("models.MMD"),
        of_class("models.HGCN", width=8),
        of_class("models.ShaSpec"),
    ],
    ids=["network", "uncalibrated", "MMD", "HGCN", "ShaSpec"],
)
def test_a_cohort_model(config, model, monkeypatch):
    assert_runs_on_the_gpu(monkeypatch, config, {"model": model, "trainer": {"max_epochs": 1}})


@pytest.mark.parametrize("name", ["MRANet", "ImageOnly", "LateFusion", "MultiFuse"])
def test_a_chest_model(chest_config, name, monkeypatch):
    given = chest_config["model"]["init_args"]
    frozen = {key: given[key] for key in ("backbone", "text_encoder")}
    settings = {
        "MRANet": given,
        "ImageOnly": {"backbone": given["backbone"], "tuned": True, "batch_size": 4},
        "LateFusion": frozen | {"learner": "mlp"},
        "MultiFuse": frozen,
    }[name]
    layer = {"model": of_class(f"models.{name}", **settings), "trainer": {"limit_train_batches": 1}}
    assert_runs_on_the_gpu(monkeypatch, chest_config, layer)
