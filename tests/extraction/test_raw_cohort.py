"""From a table of raw slides and scans to the store, a model and predictions."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CONFIGS, numbers, portable_table, save_table, save_yaml
from toy_job import wait_until
from volume_parts import save_tiny_timm

import survbind
from survbind.errors import InputError
from survbind.io.resampling import load_volume
from survbind.study.config import Config
from survbind.study.extracting import extract, store_raw_files
from survbind.study.layers import read_layer
from survbind.study.spreading import own_devices, workers
from survbind.synthetic import generate_cohort
from survbind.synthetic.slides import GLASS, draw_slide, write_slide
from survbind.synthetic.volumes import draw_scan, write_volume

SMALL = CONFIGS / "survbind_small.yaml"


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    return generate_cohort(tmp_path_factory.mktemp("raw"), patients=24, censored=0.2, raw=True)


@pytest.fixture(scope="module")
def options(tmp_path_factory, raw, bert):
    model = save_tiny_timm(tmp_path_factory.mktemp("timm"))
    return {
        "data.table": raw.table,
        "data.modalities.slide.encoder.model": model,
        "data.modalities.scan.encoder.encoder.model": model,
        "data.modalities.report.encoder.model": bert,
        "data.modalities.notes.encoder.model": bert,
        "trainer.accelerator": "cpu",
    }


@pytest.fixture(scope="module")
def trained(tmp_path_factory, options):
    folder = tmp_path_factory.mktemp("trained")
    settings = {"data.features": folder / "store", "trainer.max_epochs": 1, "data.split": "split"}
    survbind.fit(SMALL, out=folder / "run", overrides=options | settings)
    return folder


def configured(options, **more):
    arguments = [f"--{name}={value}" for name, value in (options | more).items()]
    return Config.parse("extract", [f"--config={SMALL}", "--data.features=store", *arguments])


def complete_rows(raw, count):
    table = portable_table(raw).drop(columns=["time", "event"])
    return table[(table[["slide", "scan", "report"]] != "").all(axis=1)][:count].copy()


def test_a_simulated_tumour_grows_with_its_level():
    def enhancing(level):
        write_volume(Path("scan.nrrd"), *draw_scan(np.random.default_rng(0), level))
        voxels = load_volume("scan.nrrd").voxels
        return ((voxels > 85) & (voxels < 260)).sum()

    assert enhancing(-1) < enhancing(0) < enhancing(1)


def test_extract_needs_no_outcomes_and_finishes_every_modality_before_it_fails(raw, options):
    table = complete_rows(raw, 4)
    Path("cut.svs").write_bytes(Path(table.slide.iloc[0]).read_bytes()[:2000])
    Path("scan.nii").write_text("not a volume")
    write_slide(Path("glass.svs"), np.full((512, 512, 3), GLASS, np.uint8), 1.0)
    table["slide"] = ["cut.svs", "glass.svs", f"{table.slide.iloc[2]};cut.svs", table.slide.iloc[3]]
    table.loc[table.index[1], "scan"] = "scan.nii"
    options = options | {"data.table": save_table(table), "data.use": "[slide,scan,report]"}
    listed = r"(?s)row 2, column 'slide'.*row 4, column 'slide'.*row 3, column 'scan'"
    with pytest.raises(InputError, match=listed):
        extract(configured(options))

    lenient = {f"data.modalities.{name}.unreadable": "missing" for name in ("slide", "scan")}
    assert extract(configured(options | lenient)) == {
        "slide": {"stored": 2, "extracted": 0, "empty": 1, "unreadable": 1},
        "scan": {"stored": 3, "extracted": 0, "empty": 0, "unreadable": 1},
        "report": {"stored": 4, "extracted": 0, "empty": 0, "unreadable": 0},
    }
    with pytest.raises(InputError, match="could not be read"):
        configured(options).data().load(labelled=False)
    data = configured(options | lenient).data()
    data.load(labelled=False)
    assert data.patients.inputs["slide"].present.tolist() == [False, False, True, True]


def test_a_resolution_for_one_slide_neither_redoes_the_others_nor_blocks_a_model(raw, trained):
    table = complete_rows(raw, 3)
    pixels = draw_slide(np.random.default_rng(0), 0)
    table.loc[table.index[0], "slide"] = str(write_slide(Path("bare.svs"), pixels, None))
    shutil.copytree(trained / "store", "store")
    before, risks = set(Path("store").rglob("*.h5")), []
    for resolution in (1.0, 0.5):
        given = {"data.modalities.slide.tiling.resolution": resolution, "data.features": "store"}
        result = survbind.predict(trained / "run", save_table(table), f"at-{resolution}", given)
        risks.append(result.predictions.risk)
    assert [entry.name[:5] for entry in set(Path("store").rglob("*.h5")) - before] == ["bare-"] * 2
    np.testing.assert_allclose(risks[0][1:], risks[1][1:], rtol=1e-5)


def test_a_resolution_stays_out_of_the_model_and_holds_for_its_own_table_alone(
    raw, options, trained
):
    table, pixels = portable_table(raw), draw_slide(np.random.default_rng(0), 0)
    table.loc[table.split.eq("test").idxmax(), "slide"] = str(
        write_slide(Path("smith.svs"), pixels, None)
    )
    given = {
        "data.table": save_table(table),
        "data.modalities.slide.tiling.resolution": {"smith.svs": 1.0},
    }
    given |= {"data.features": shutil.copytree(trained / "store", "store"), "data.split": "split"}
    run = survbind.fit(
        SMALL,
        {"model": {"class_path": "survbind.models.Cox"}},
        out="run",
        overrides=options | given,
    )
    for shared in ("model/model.json", "report.html", "analysis.json"):
        assert "smith" not in Path("run", shared).read_text()
    again = survbind.test("run", "table.csv").predictions
    pd.testing.assert_frame_equal(numbers(again), numbers(run.predictions))
    other = save_yaml({"data": {"table": save_table(table[::-1], "other.csv")}})
    with pytest.raises(InputError, match="no resolution"):
        survbind.test("run", overrides={"config": other})


def test_a_model_takes_its_own_stored_features_and_refuses_any_other_encoder(raw, trained):
    table, run = complete_rows(raw, 3), trained / "run"
    expected = survbind.predict(run, save_table(table), "raw").predictions
    other = {"data.modalities.slide.encoder.model": save_tiny_timm(Path("other"), seed=1)}
    with pytest.raises(InputError, match="'slide' does not have the weights and settings"):
        survbind.predict(run, "table.csv", "refused", other)

    [index] = (trained / "store" / "slide").glob("*/index.csv")
    names = pd.read_csv(index).set_index("source")["features"]
    table["slide"] = [str(index.with_name(names[str(Path(s).resolve())])) for s in table.slide]
    found = survbind.predict(run, save_table(table), "ready").predictions
    pd.testing.assert_frame_equal(numbers(found), numbers(expected))
    np.save("unknown.npy", np.ones((3, 96)))
    with pytest.raises(InputError, match="was not made by the encoder"):
        survbind.predict(run, save_table(table.assign(slide="unknown.npy")), "refused")


def test_raw_files_and_ready_features_are_not_mixed(raw, options):
    table = complete_rows(raw, 3)
    np.save("bag.npy", np.ones((3, 4)))
    table.loc[table.index[1], "slide"] = "bag.npy"
    with pytest.raises(InputError, match=r"row 3.*names ready features"):
        extract(configured(options | {"data.table": save_table(table)}))


def test_a_second_device_gets_a_process_that_fills_the_same_store(raw, options):
    options = options | {"data.table": save_table(complete_rows(raw, 3)), "data.use": "[slide]"}
    with workers(store_raw_files, configured(options).tree()["data"], [torch.device("cpu")]):
        wait_until(lambda: len(list(Path("store").rglob("*.h5"))) == 3)
    assert extract(configured(options))["slide"]["stored"] == 3


@pytest.mark.parametrize(
    ("environment", "devices", "expected"),
    [
        ({}, 4, [0, 1, 2, 3]),
        ({"LOCAL_RANK": 2, "LOCAL_WORLD_SIZE": 4}, 4, [2]),
        ({"LOCAL_RANK": 2, "LOCAL_WORLD_SIZE": 4}, 1, [2]),
        ({"SLURM_LOCALID": 1, "SLURM_STEP_TASKS_PER_NODE": "2(x3)"}, 4, [1, 3]),
        ({"SLURM_LOCALID": 0, "SLURM_STEP_TASKS_PER_NODE": "1(x3)"}, 2, [0, 1]),
    ],
)
def test_tasks_on_a_node_divide_its_devices(environment, devices, expected, monkeypatch):
    class Cluster:
        def trainer(self, **settings):
            self.strategy = self
            self.parallel_devices = [torch.device("cuda", index) for index in range(devices)]
            return self

    monkeypatch.delenv("LOCAL_RANK", raising=False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    for name, value in environment.items():
        monkeypatch.setenv(name, str(value))
    assert [device.index for device in own_devices(Cluster())] == expected


def test_a_chest_config_says_why_nothing_is_extracted(caplog):
    layer = read_layer(CONFIGS / "mranet_small.yaml")
    assert extract(Config.parse("extract", ["--data.table=studies.csv"], [layer])) == {}
    assert "detector that `fit` trains" in caplog.text
