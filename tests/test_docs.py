"""The manual's commands, Python and YAML run as they are written, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
import pytest
import yaml
from chest.conftest import chests, gpt2, small_resnet  # noqa: F401
from extraction.volume_parts import save_tiny_timm
from helpers import CONFIGS, ROOT, of_class, save_yaml
from PIL import Image

import survbind
from survbind import api
from survbind.cli.main import main
from survbind.study.config import Config
from survbind.study.layers import merge, nested, read_layer
from survbind.study.plan import Plan
from survbind.synthetic import generate_cohort

PAGES = [ROOT / "README.md", ROOT / "docker/README.md", *sorted(ROOT.glob("docs/*.md"))]
NEED_REAL_DATA = ("results.md", "performance.md")
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
BRIEF = ["--trainer.max_epochs=1", "--trainer.limit_train_batches=1", "--data.folds=2"]


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks(page, *languages):
    return [block for block in FENCED.findall(page.read_text("utf-8")) if block[0] in languages]


def pages_with(*languages):
    pages = [p for p in PAGES if p.name not in NEED_REAL_DATA and blocks(p, *languages)]
    return pytest.mark.parametrize("page", pages, ids=name_of)


@pytest.fixture(scope="module")
def hub(tmp_path_factory, bert):
    """Hub names lead to tiny local models, and all training is brief."""
    tiles = save_tiny_timm(tmp_path_factory.mktemp("tiles"))
    models = {"sentence-transformers/all-MiniLM-L6-v2": bert, "timm/resnet18.a1_in1k": tiles}
    run_command = api.run_command

    def briefly(command, arguments, layers=()):
        more = BRIEF * (command in ("fit", "crossval", "compare"))
        more += ["--compare.seeds=[0]"] * (command == "compare")
        return run_command(command, ["--trainer.accelerator=cpu", *more, *arguments], layers)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("huggingface_hub.snapshot_download", lambda name, **_: models[name])
        patch.setattr(api, "run_command", briefly)
        patch.setenv("PATH", "")  # without Java, METEOR takes no time
        yield models


@pytest.fixture(scope="module")
def study(tmp_path_factory, hub):
    """A folder with the files that the manual names, and a finished run."""
    folder = tmp_path_factory.mktemp("study")
    cohort = generate_cohort(folder, patients=30, censored=0.2, missing=0.1, raw=True)
    table = pd.read_csv(cohort.table).drop(columns="split")
    table["patient_id"] = table["patient_id"].str.replace("P00", "P")
    for file in [*folder.glob("slides/*"), *folder.glob("reports/*")]:
        file.rename(file.with_name(file.name.replace("P00", "P")))
    table[["slide", "report"]] = table[["slide", "report"]].replace("P00", "P", regex=True)
    table["hospital"] = np.resize(["north", "south"], len(table))
    table.to_csv(folder / "patients.csv", index=False)
    table = table.drop(columns=["slide", "report"])
    table.drop(columns=["scan", "notes"]).to_excel(folder / "patients.xlsx", index=False)
    pd.read_csv(cohort.table)[:2].drop(columns=["time", "event"]).to_csv(
        folder / "new.csv", index=False
    )
    shutil.copy(min(folder.glob("scans/*.nii.gz")), folder / "scan.nii.gz")

    clinical = of_class("data.Columns", numeric=["age"], categorical=["stage"])
    data = {"table": "patients.csv", "modalities": {"clinical": clinical}}
    config = merge(read_layer(CONFIGS / "survbind_small.yaml"), {"data": data})
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        run = survbind.crossval(save_yaml(config), out="runs/crossval")
        shutil.copy(run.directory / "predictions.csv", folder)
    return folder


@pytest.fixture
def xrays(hub, chests, small_resnet, gpt2, monkeypatch):  # noqa: F811
    monkeypatch.setitem(hub, "timm/resnet18.a1_in1k", small_resnet)
    monkeypatch.setitem(hub, "timm/resnet50.a1_in1k", small_resnet)
    monkeypatch.setitem(hub, "distilbert/distilgpt2", gpt2)
    shutil.copytree(chests.table.parent, ".", dirs_exist_ok=True)
    table = pd.read_csv("studies.csv")
    table[table["split"] == "test"].to_csv("other_hospital.csv", index=False)
    image = pydicom.Dataset()
    image.set_pixel_data(np.asarray(Image.open(table["image"][0])), "MONOCHROME2", 8)
    image.SOPClassUID = pydicom.uid.ComputedRadiographyImageStorage
    image.save_as("new.dcm", enforce_file_format=True)


@pages_with("sh", "python")
def test_the_commands_of_a_page_run_in_order(page, request):
    if page.name == "xrays.md":
        request.getfixturevalue("xrays")
    else:
        shutil.copytree(request.getfixturevalue("study"), ".", dirs_exist_ok=True)
    Path("lightning_configs").symlink_to(CONFIGS)
    for language, text in blocks(page, "sh", "python"):
        if language == "python":
            exec(text, {})
            continue
        for line in text.replace("\\\n", " ").splitlines():
            program, *arguments = shlex.split(line, comments=True) or [""]
            if program == "make":
                assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text()
            elif program:
                assert program == "survbind", "fence what cannot run here as `text`"
                try:
                    status = main(arguments)
                except SystemExit as stop:  # as after help
                    status = stop.code
                assert status == 0, line


def as_layer(fragment):
    """A fragment of a config, at the depth that its keys show."""
    if fragment.keys() <= {"data", "model", "trainer", "compare"}:
        return fragment
    if "class_path" in fragment:
        return nested("data.modalities.slide.encoder", fragment)
    if all(isinstance(value, dict) and "class_path" in value for value in fragment.values()):
        return nested("data.modalities", fragment)
    return {"data": fragment}


@pages_with("yaml")
def test_the_yaml_of_a_page_loads(page):
    base = merge(read_layer(CONFIGS / "survbind_small.yaml"), {"data": {"table": "table.csv"}})
    for _, text in blocks(page, "yaml"):
        config = Config.parse("compare", layers=[base, as_layer(yaml.safe_load(text))])
        assert config.data().use and config.model() is not None
        plan = Plan.of(config) if config.compare else Plan({}, {})
        for layer in [*plan.models.values(), *({"data": e} for e in plan.endpoints.values())]:
            row = Config.parse("crossval", layers=[config.tree(), layer])
            assert row.data().use and row.model() is not None


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", FENCED.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_what_a_page_names_exists(page):
    text = page.read_text("utf-8")
    assert not blocks(page, ""), "give each block a language, so that it is run or marked as text"
    for link in re.findall(r'(?:\]\(|src=")(?!\w+:)([^)"\s]+)', FENCED.sub("", text)):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
    for name in re.findall(r"\b(?:(?:survbind|mranet)_\w+|tcga\w*|indiana\w*)\.yaml", text):
        assert (CONFIGS / name).is_file(), name
    for name in re.findall(r"\b(?:lightning_configs|benchmarks)/\w+\.\w+", text):
        assert (ROOT / name).is_file(), name
