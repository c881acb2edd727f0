import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from extraction.volume_parts import save_tiny_timm
from helpers import CONFIGS, save_yaml

from survbind.cli.main import main
from survbind.study.config import Config

TCGA = ["--config", str(CONFIGS / "tcga.yaml"), "--data.table", "patients.csv"]


def parse(*arguments):
    return Config.parse("crossval", [*TCGA, *arguments])


# The rows of a study are built in the tests of `compare`.
@pytest.mark.parametrize(
    "path",
    [path for path in sorted(CONFIGS.glob("*.yaml")) if "\n  models:" not in path.read_text()],
    ids=lambda path: path.name,
)
def test_every_shipped_config_loads(path):
    base = TCGA if path.name.startswith("tcga_") else []
    config = Config.parse("fit", ["--data.table", "x.csv", *base, "--config", str(path)])
    assert len(config.data().use) >= 2
    assert type(config.model()).__name__ in path.read_text() + "SurvBind" * bool(base)


def test_a_second_config_adds_a_modality_and_null_removes_one():
    config = parse("--config", str(CONFIGS / "tcga_rna.yaml"), "--data.modalities.report", "null")
    assert config.data().use == ["slide", "clinical", "rna"]


def test_an_override_changes_one_setting_and_keeps_the_rest():
    config = parse(
        "--data.modalities.report.encoder.model=local/folder",
        *("--model.objective.queue", "8", "--model.objective.temperature", "1e-1"),
        *("--data.id", "007", "--data.horizons", "[30, 7.5]"),
    )
    data, objective = config.data(), config.model().objective
    encoder = data.modalities["report"].encoder
    assert (encoder.model, encoder.max_tokens) == ("local/folder", 256)
    assert (data.use, data.id, data.horizons) == (["slide", "report", "clinical"], "007", [7.5, 30])
    assert (objective.queue, objective.temperature, objective.intervals) == (8, 0.1, 4)


def test_interpolation_sees_overrides(monkeypatch):
    monkeypatch.setenv("ENDPOINT", "pfi")
    layer = {"data": {"time": "${oc.env:ENDPOINT}_time", "seed": "${trainer.max_epochs}"}}
    data = parse("--config", save_yaml(layer), "--trainer.max_epochs", "7").data()
    assert (data.time, data.seed) == ("pfi_time", 7)


def test_print_config_gives_a_config_that_loads(capsys):
    with pytest.raises(SystemExit) as stop:
        main(["fit", "--print_config", *TCGA, "--model.members", "3"])
    assert stop.value.code == 0
    printed = yaml.safe_load(capsys.readouterr().out)
    assert Config.parse("fit", layers=[printed]).model().members == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", *TCGA], "patients.csv does not exist"),
        (["fit", *TCGA[:2]], "--data.table"),
        (["fit", "--config", "lost.yaml"], "lost.yaml does not exist"),
        (["fit", "--config", "broken.yaml"], "not valid YAML"),
        (["fit", "--config", "twice.yaml"], "duplicate key"),
        (["fit", *TCGA, "--config", "typo.yaml"], "lerning_rate"),
        (["fit", *TCGA, "--data.tiem", "x"], "tiem"),
        (["fit", *TCGA, "--data.use", "[slides]"], "Did you mean 'slide'"),
        (["fit", *TCGA, "--data.modalities.slide.colum", "x"], "colum"),
        (["fit", *TCGA, "--model.objective.intervals", "0"], "must be positive"),
        (["fit", *TCGA, "--trainer.max_epochs", "many"], "max_epochs"),
        (["fit", *TCGA, "--trainer.strategy", "ddp_spawn"], "strategy ddp"),
        (["predict", *TCGA], "--run DIR"),
        (["predict", "--run", "."], "holds no model"),
        (["test", "--ckpt_path", "typo.yaml"], "not a checkpoint"),
        (["evaluate", "lost.csv"], "does not exist"),
        (["simulate", "."], "not a simulated cohort"),
    ],
)
def test_a_mistake_gets_a_message_and_no_traceback(arguments, message, capsys):
    Path("broken.yaml").write_text("data: [")
    Path("twice.yaml").write_text("out: a\nout: b\n")
    save_yaml({"model": {"init_args": {"lerning_rate": 1}}}, "typo.yaml")
    assert main(arguments) == 2
    assert message in capsys.readouterr().err
    assert not Path("runs").exists()


def test_help_imports_nothing_heavy():
    script = "import sys, survbind.cli.main; print({'torch', 'pandas', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_the_demo_runs_twice(bert, capsys):
    encoders = [f"--data.modalities.{name}.encoder.model={bert}" for name in ("report", "notes")]
    tiles = save_tiny_timm(Path("tiles").resolve())
    encoders += [f"--data.modalities.{n}.encoder.model={tiles}" for n in ("slide", "scan.encoder")]
    demo = ["demo", "--only=survbind", "--patients", "60", "--trainer.max_epochs", "1"]
    for _ in range(2):
        assert main([*demo, *encoders]) == 0
        output = capsys.readouterr()
        assert "model minus baseline" in output.out
    assert output.err.count(" 0 to encode") == 2


@pytest.mark.filterwarnings("ignore:GPU available")
def test_the_default_device_is_never_apples_gpu(monkeypatch):
    """It has no float64, in which times are held."""
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    for package in ("fabric", "pytorch"):
        available = f"lightning.{package}.accelerators.MPSAccelerator.is_available"
        monkeypatch.setattr(available, staticmethod(lambda: True))
    assert Config.parse("fit").trainer(logger=False).strategy.root_device.type == "cpu"
