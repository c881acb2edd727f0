import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import of_class, portable_table, save_table, save_yaml

from survbind.study.tracking import Tracker, WandbOptions, log_results


def read_offline_run(path):
    """The records of a .wandb file: a header, then LevelDB log blocks of protobuf messages."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, position, message, records = path.read_bytes(), 7, b"", []
    while position + 7 <= len(content):
        if (left := -position % 32768) in range(1, 7):
            position += left
            continue
        length, kind = (
            int.from_bytes(content[position + 4 : position + 6], "little"),
            content[position + 6],
        )
        message += content[position + 7 : position + 7 + length]
        position += 7 + length
        if kind in (1, 4):  # a whole message, or its last part
            records.append(Record.FromString(message))
            message = b""
    return records


def test_with_no_login_aggregates_alone_are_logged_offline(cohort, config, tmp_path):
    table = portable_table(cohort)
    table.loc[0, "notes"] = "History: Zebediah Quillfeather"
    table["fold"] = [f"clinic-{row % 2}" for row in table.index]
    environment = {name: value for name, value in os.environ.items() if "WANDB" not in name}
    command = [sys.executable, "-m", "survbind", "crossval", "--config", save_yaml(config)]
    options = ["--data.table", save_table(table, "secret.csv"), "--data.fold=fold", "--out=run"]
    finished = subprocess.run(
        command + options,
        env=environment | {"HOME": str(tmp_path), "NETRC": str(tmp_path / "none")},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert finished.returncode == 0, finished.stderr
    assert "wandb" not in finished.stderr.lower()

    logged, groups = {}, set()
    for file in Path("run/wandb").glob("offline-run-*/*.wandb"):
        records = read_offline_run(file)
        assert not {"output", "output_raw"} & {r.WhichOneof("record_type") for r in records}
        run = next(record.run for record in records if record.HasField("run"))
        groups.add(run.run_group)
        settings = {item.key: json.loads(item.value_json) for item in run.config.update}
        assert settings["modalities"] == ["slide", "scan", "clinical", "report", "notes"]
        assert str(tmp_path.parent) not in json.dumps(settings)
        items = [item for record in records for item in record.history.item]
        logged[run.display_name] = {
            i.key or i.nested_key[0]: json.loads(i.value_json) for i in items
        }

        media = [path for path in (file.parent / "files").rglob("*") if path.is_file()]
        assert all(path.name.endswith(".table.json") for path in media)
        sent = b"".join(path.read_bytes() for path in [file, *media]).lower()
        for secret in (
            b"p000",
            b"quillfeather",
            b"adenocarcinoma",
            b"secret.csv",
            b"clinic-",
            b"trained",
            str(tmp_path).lower().encode(),
        ):
            assert secret not in sent

    assert len(groups) == 1
    assert set(logged) == {"run-fold-0", "run-fold-1", "run-all", "run-summary"}
    losses = {f"train/{name}" for name in ("loss", "censored", "disambiguation", "alignment")}
    scores = {"test/c_index", "test/brier_365", "test/kaplan_meier_table", "test/calibration_table"}
    assert losses | scores | {"validation/c_index"} <= set(logged["run-fold-0"])
    assert scores <= set(logged["run-summary"])
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert logged["run-summary"]["test/c_index"] == pytest.approx(metrics["c_index"]["value"])


def logged_by(predictions, run):
    values = {}
    logger = SimpleNamespace(experiment=SimpleNamespace(log=values.update))
    log_results(logger, predictions, run.metrics, run.baselines, run.analysis)
    return values


def test_figures_have_stable_names(crossval_run):
    values = logged_by(crossval_run.predictions, crossval_run)
    charts = {name for name, value in values.items() if not isinstance(value, float)}
    names = "kaplan_meier", "calibration", "brier_over_time", "auc_over_time"
    assert charts == {f"test/{name}" for name in names}
    without = crossval_run.analysis["withheld"]["slide"]["without"]
    assert values["without_slide/c_index"] == without["value"]


def test_cumulative_incidence_replaces_kaplan_meier_with_competing_events(crossval_run):
    predictions = crossval_run.predictions
    competing = (predictions.event == 0) & (predictions.index % 2 == 0)
    values = logged_by(predictions.assign(competing=competing.astype(int)), crossval_run)
    assert "test/kaplan_meier" not in values
    lines = values["test/cumulative_incidence"].table.get_dataframe().groupby("lineKey")["lineVal"]
    assert (lines.first() == 0).all() and lines.is_monotonic_increasing.all()


@pytest.mark.parametrize(
    "path", ["/home/zeb/net", "~/net", "../net", "C:\\zeb\\net", "local-dir:/zeb", "zeb/net"]
)
def test_the_config_keeps_hub_names_and_no_path(path, tmp_path):
    Path("zeb/net").mkdir(parents=True)
    encoders = [of_class("encoders.ResNet", model=name) for name in (path, "hf-hub:timm/resnet50")]
    tracker = Tracker(WandbOptions(mode="disabled"), tmp_path, {"model": encoders, "width": 3})
    names = [encoder["init_args"]["model"] for encoder in tracker.settings["model"]]
    assert names == ["(local files)", "hf-hub:timm/resnet50"]
    assert tracker.settings["width"] == 3


def test_a_table_is_logged_without_a_path(tmp_path):
    script = """
import pathlib, pandas
from survbind.study.tracking import Tracker, WandbOptions, log_table
with Tracker(WandbOptions(mode="offline"), pathlib.Path.cwd(), {}).run("a", "summary") as logger:
    log_table(logger, "comparison", pandas.DataFrame({"model": ["Cox"], "c_index": [0.7]}))
"""
    environment = {name: value for name, value in os.environ.items() if "WANDB" not in name}
    environment["HOME"] = str(tmp_path)
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)

    [file] = tmp_path.glob("wandb/offline-run-*/*.wandb")
    [table] = file.parent.rglob("*.table.json")
    assert json.loads(table.read_text())["data"] == [["Cox", 0.7]]
    assert "artifact" not in {record.WhichOneof("record_type") for record in read_offline_run(file)}
    assert str(tmp_path).encode() not in file.read_bytes()
