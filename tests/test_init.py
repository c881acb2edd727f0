import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import CONFIGS, save_table

import survbind
from survbind import InputError
from survbind.io.patterns import match_files
from survbind.study.starting import init, templates


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def drafted(columns, folders=None, **given):
    table = pd.DataFrame({"Patient ID": ["P1", "P2", "P10", "P11"]} | columns)
    config = init("survbind", "study", save_table(table), folders, **given)
    return yaml.safe_load(config.read_text())["data"]["init_args"]


@pytest.mark.parametrize("template", templates())
def test_every_template_gives_a_config_that_loads(template):
    config = init(template, "a study")
    if config.name != "config.yaml":
        assert config.read_text() == (CONFIGS / config.name).read_text()
        return
    [problem] = survbind.check(config).problems
    assert "has a header but no rows" in problem


def test_the_example_header_has_the_columns_that_the_config_reads():
    header = (init("survbind", "study").parent / "patients.csv").read_text()
    assert header == "patient_id,time,event,slide,scan,report,notes\n"


def test_nothing_is_overwritten():
    touch("study/patients.csv")
    with pytest.raises(InputError, match="never replaced"):
        init("survbind", "study")
    assert [(p.name, p.read_text()) for p in Path("study").iterdir()] == [("patients.csv", "")]


def test_init_does_not_import_torch(cohort):
    script = (
        "import sys; from survbind.study.starting import init; "
        "init('survbind', 'study', sys.argv[1]); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script, cohort.table]).returncode == 0


def test_from_a_spreadsheet_and_folders_to_a_model_in_any_directory(cohort, monkeypatch):
    source = pd.read_csv(cohort.table)
    Path("my [data]/wsi").mkdir(parents=True)
    ids = [f"P{number}" for number in range(1, len(source) + 1)]
    for id_, cell in zip(ids, source.slide, strict=True):
        if isinstance(cell, str):
            np.save(f"my [data]/wsi/{id_}_HE.npy", np.load(cohort.table.parent / cell))
    columns = {
        "Case No": ids,
        "OS (months)": (source.time / 30).round(2),
        "Vital status": source.event.map({1: "Dead", 0: "Alive"}),
        "Age (years)": source.age,
        "Stage": source.stage,
        "Cause of death": source.event.map({1: "cancer", 0: "none"}),
    }
    path = Path("my [data]/cohort.xlsx").resolve()
    pd.DataFrame(columns).to_excel(path, index=False, startrow=2)
    before = path.read_bytes()
    config = init("survbind", "study", "my [data]/cohort.xlsx", {"slide": "my [data]/wsi"})

    monkeypatch.chdir("my [data]/wsi")
    run = survbind.fit(config, overrides={"trainer.max_epochs": 1, "trainer.accelerator": "cpu"})
    found = run.record["cohort"]
    assert (found["events"], found["time_unit"]) == (source.event.sum(), "months")
    assert found["modalities"] == {"slide": source.slide.count(), "clinical": len(source)}
    assert path.read_bytes() == before
    clinical = yaml.safe_load(config.read_text())["data"]["init_args"]["modalities"]["clinical"]
    assert clinical["init_args"] == {"numeric": ["Age (years)"], "categorical": ["Stage"]}


def test_each_folder_gets_the_class_and_pattern_of_its_files(caplog):
    touch("a/P1.svs", "a/P1_2.svs", "a/P10.ndpi", "a/P1.png", "a/P99.svs", "d/x/P2.h5")
    touch("b/sub-P1/anat/t1.nii.gz", "c/P2.txt", "e/P1/ct/1.dcm", "e/P1/ct/2.dcm", "e/P2.nrrd")
    settings = drafted({}, {name: name for name in "abcde"})
    classes = {name: m["class_path"].split(".")[-1] for name, m in settings["modalities"].items()}
    assert classes == {"a": "Slides", "b": "Volumes", "c": "Text", "d": "Features", "e": "Volumes"}
    assert settings["files"] == {
        "a": ["a/{id}.ndpi", "a/{id}*.svs"],
        "b": "b/sub-{id}/**/*.nii.gz",
        "c": "c/{id}.txt",
        "d": "d/**/{id}*.h5",
        "e": ["e/{id}.nrrd", "e/{id}/*/"],
    }
    assert "1 files match no id, such as a/P99.svs" in caplog.text


def test_a_pattern_never_continues_an_id_and_reports_what_is_unclear():
    touch("P1.svs", "P1-b.svs", "P10.svs", "P100.svs", "P1_2.svs", "xP1.svs")
    matches = match_files(["*{id}*.svs"], ["P1", "P10", "P1_2"], Path())
    assert matches.files == {"P1": ["P1-b.svs", "P1.svs"], "P10": ["P10.svs"]}
    assert matches.unmatched == ["P100.svs", "xP1.svs"]
    assert matches.ambiguous == {"P1_2.svs": ["P1", "P1_2"]}


def test_a_pattern_that_ends_in_a_slash_takes_folders_alone():
    touch("P1_ct/1.dcm", "P1.json")
    assert match_files(["{id}*/"], ["P1"], Path()).files == {"P1": ["P1_ct"]}


def test_polarity_and_unit_are_never_guessed_silently(caplog):
    settings = drafted({"time": [1, 2, 3, 4], "censorship": [0, 1, 0, 1], "age": [1, 2, "old", 4]})
    assert settings["modalities"]["clinical"]["init_args"] == {"numeric": ["age"]}
    assert "data.event_values: Say which" in caplog.text and "names no unit" in caplog.text
    assert "could mean an event or its absence" in str(survbind.check("study/config.yaml"))


@pytest.mark.parametrize(("given", "event"), [({}, "???"), ({"time": "pfs_days"}, "pfs_event")])
def test_of_two_endpoints_the_user_chooses(given, event):
    times, events = [1, 2, 3, 4], [0, 1, 1, 0]
    columns = {"os_days": times, "os_event": events, "pfs_days": times, "pfs_event": events}
    settings = drafted(columns, **given)
    assert (settings["time"], settings["event"]) == (given.get("time", "???"), event)
    assert not settings["modalities"]


def test_date_columns_are_recognised():
    dates = {"Date of diagnosis": "2020-01-01", "Last contact": "2021-01-01"}
    settings = drafted(dates | {"Date of death": ["2021-02-01", "", "", ""]})
    assert settings["time"] == ["Date of death", "Last contact"]
    assert (settings["baseline"], settings["event"]) == ("Date of diagnosis", None)


def test_an_unclear_id_is_asked_for():
    with pytest.raises(InputError, match="--id, from: slide_id, scan_id"):
        init("survbind", "study", save_table(pd.DataFrame({"slide_id": [1], "scan_id": [2]})))


def test_a_cbioportal_file_gives_its_real_header_and_no_later_status():
    Path("patients.txt").write_text(
        "#Patient Identifier\tTime\tStatus\tAge\tTumor\tRelapse\n"
        "#STRING\tNUMBER\tSTRING\tNUMBER\tSTRING\tSTRING\n"
        "PATIENT_ID\tPFS_MONTHS\tPFS_STATUS\tAGE\tTUMOR_STATUS\tDisease Free Status\n"
        + "".join(f"A{n}\t{n}\t1:PROGRESSION\t6{n}\tWith Tumor\tno\n" for n in range(3))
        + "B\t7\t0:CENSORED\t50\tTumor Free\tyes\n"
    )
    config = init("survbind", "study", "patients.txt", event="PFS_STATUS")
    settings = yaml.safe_load(config.read_text())["data"]["init_args"]
    assert settings["modalities"]["clinical"]["init_args"] == {"numeric": ["AGE"]}
    counts = survbind.check(config).counts
    assert (counts["patients"], counts["events"], counts["time_unit"]) == (4, 3, "months")


def test_redcaps_own_columns_are_neither_times_nor_inputs():
    dates = {"dx_date": "2020-01-01", "last_fu_date": "2021-01-01"}
    own = {"followup_complete": [0, 1, 2, 2], "labs_complete": [0, 2, 2, 2], "race": [1, 2, 3, 1]}
    own |= {"death_date": ["2021-02-01", "", "", ""], "redcap_data_access_group": list("aabb")}
    settings = drafted(dates | own)
    assert settings["time"] == ["death_date", "last_fu_date"]
    assert settings["modalities"]["clinical"]["init_args"] == {"categorical": ["race"]}
