"""Known traps of the libraries, and of users' inputs, that no other file's subject covers."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import CONFIGS, ROOT, config_for, portable_table, save_table, save_yaml
from packaging.requirements import Requirement

import survbind
from survbind.data import CohortDataModule, Columns, Slides
from survbind.encoders import TileEncoder, TransformersText
from survbind.encoders.tile_model import ImageNetwork
from survbind.study.config import Config
from survbind.synthetic.slides import GLASS, draw_slide, write_slide

REQUIRED = {
    requirement.name: requirement
    for requirement in map(
        Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    )
}


def imports(top_level_only=False):
    """Each module of the package, with each name that it imports."""
    for file in (ROOT / "survbind").rglob("*.py"):
        tree = ast.parse(file.read_text("utf-8"))
        for node in tree.body if top_level_only else ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for name in (
                    [node.module] if hasattr(node, "module") else [a.name for a in node.names]
                ):
                    yield file.relative_to(ROOT / "survbind"), name.split(".")


def test_the_parser_that_breaks_lightning_is_not_allowed():
    assert "5.0" not in REQUIRED["jsonargparse"].specifier


def test_every_import_is_a_requirement():
    brought_along = {"survbind", "markupsafe", "yaml"}  # by Jinja and OmegaConf
    providers = packages_distributions()
    for name in {name[0] for _, name in imports()} - sys.stdlib_module_names - brought_along:
        assert {own.lower().replace("_", "-") for own in providers[name]} & REQUIRED.keys(), name


def test_slow_libraries_wait_until_they_are_needed():
    at_start = {name[0] for _, name in imports(top_level_only=True)}
    assert "torch" in at_start and at_start.isdisjoint({"monai", "open_clip", "transformers"})


def test_imports_point_down_the_list_of_the_architecture():
    table = (ROOT / "docs/architecture.md").read_text("utf-8").partition("\n## ")[0]
    rows = enumerate(re.findall(r"^\| (`.*?`) \|", table, re.MULTILINE))
    depth = {name: row for row, names in rows for name in re.findall(r"\w+", names)}
    del depth["synthetic"]
    assert depth["study"] < depth["models"] < depth["io"]
    for file, (package, *within) in imports():
        own = Path(file.parts[0]).stem
        if package == "survbind" and within and {own, within[0]} <= depth.keys():
            assert depth[own] <= depth[within[0]], f"{file} imports {within[0]}"


def test_an_option_may_come_before_the_config_that_names_its_class():
    options = ["--data.table", "a.csv", "--data.boxes", "b.csv", "--model.boxes", "template"]
    data = Config.parse("fit", [*options, "--config", str(CONFIGS / "mranet_small.yaml")]).data()
    assert (data.table, data.boxes) == (Path("a.csv"), "b.csv")


def test_paths_follow_out_and_a_horizon_beyond_follow_up_is_stated(cohort, caplog):
    config = config_for(save_table(portable_table(cohort)), epochs=1) | {"out": "from_file"}
    config["data"]["init_args"] |= {"features": "${out}_store", "horizons": [365, 20_000]}
    run = survbind.fit(save_yaml(config), out="given", overrides={"data.split": "split"})
    assert "from_file" not in Path("given/config.yaml").read_text()
    assert not Path("from_file").exists()
    assert "survival at 20000 is extrapolated" in caplog.text
    assert run.predictions["survival_20000"].between(0, run.predictions["survival_365"]).all()
    assert run.metrics["brier_20000"]["value"] is None and run.metrics["brier_20000"]["reason"]


def test_an_encoder_in_a_folder_needs_no_hub(bert, monkeypatch):
    def unreachable(*_, **__):
        pytest.fail("the hub was asked")

    monkeypatch.setattr("huggingface_hub.snapshot_download", unreachable)
    monkeypatch.setattr("socket.socket.connect", unreachable)
    [bag] = TransformersText(str(bert)).load(torch.device("cpu")).encode([["tumor"]], 100)
    assert bag.shape == (1, 16)


class MeanColour(TileEncoder):
    def _load(self, folder):
        return ImageNetwork(torch.nn.Identity(), lambda x: x.mean((2, 3)), (224, 224), [0.0], [1.0])


def test_a_slide_with_no_tissue_is_missing_for_that_patient_alone(cohort, bert, caplog):
    write_slide(Path("glass.svs"), np.full((448, 448, 3), GLASS, np.uint8), 1.0)
    write_slide(Path("tissue.svs"), draw_slide(np.random.default_rng(0), 0, 448), 1.0)
    table = portable_table(cohort)[:2].assign(slide=["glass.svs", "tissue.svs"])
    modalities = {"slide": Slides("slide", MeanColour(str(bert))), "age": Columns(["age"])}
    data = CohortDataModule(save_table(table), modalities)
    data.load()
    assert data.patients.presence.tolist() == [[False, True], [True, True]]
    assert "row 2, column 'slide': glass.svs shows no tissue" in caplog.text
