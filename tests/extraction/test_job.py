"""The store's addresses, and jobs that are killed, shared, or meet bad files and a full disk."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import pandas as pd
import pytest
import toy_job
from toy_job import run, wait_until, work

from survbind.encoders import FeatureStore
from survbind.errors import InputError
from survbind.extraction.entries import Source
from survbind.io.features import read_features


@pytest.fixture
def files():
    Path("raw").mkdir()
    for number in range(8):
        Path(f"raw/f{number}.txt").write_text(str(number))
    return sorted(Path("raw").iterdir())


def values(outcome, files):
    return [read_features(outcome.entries[file]).item() for file in files]


def test_entries_are_named_and_listed_for_people_and_other_tools(files):
    run(files[:4])
    entry = run(files[3:]).entries[files[3]]
    assert entry.name.startswith("f3-") and entry.with_suffix(".jpg").is_file()
    with h5py.File(entry) as stored:
        assert set(stored) == {"features", "coords"}
    index = pd.read_csv(entry.with_name("index.csv")).set_index("source")["features"]
    assert len(index) == 8 and index[str(files[3].resolve())] == entry.name


def test_a_rerun_reads_nothing_and_a_copy_is_not_extracted_again(files, monkeypatch):
    first = run(files)
    copied = run(sorted(shutil.copytree(Path("raw"), Path("copy")).iterdir()))
    assert list(copied.entries.values()) == list(first.entries.values())
    monkeypatch.delattr(Source, "hashes")
    assert run(files).entries == first.entries
    assert len(work()) == 8


def test_an_edit_that_keeps_size_and_date_and_a_damaged_entry_are_extracted_again(files):
    damaged = run(files).entries[files[1]]
    damaged.write_bytes(damaged.read_bytes()[:-1])
    before = files[0].stat()
    files[0].write_text("9")
    os.utime(files[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    outcome = run(files)
    assert outcome.extracted == set(files[:2])
    assert values(outcome, files[:3]) == [9, 1, 2]


def test_bad_files_are_kept_out_of_the_store_and_the_rest_finish(files):
    for file, text in zip(files, ["bad", "", "nan"], strict=False):
        file.write_text(text)
    files[4].unlink()
    outcome = run(files, on_file=lambda path: path == files[3] and path.write_text("33"))
    causes = {"f0": "is bad", "f2": "NaN", "f3": "changed while", "f4": "cannot be read"}
    assert {path.stem for path in outcome.failures} == causes.keys()
    assert all(causes[path.stem] in str(error) for path, error in outcome.failures.items())
    assert outcome.empty == {files[1]} and values(outcome, files[5:]) == [5, 6, 7]
    assert len(list(Path("store").rglob("*.h5"))) == 4


@pytest.mark.parametrize("killed", [False, True])
def test_two_processes_share_the_files_and_one_takes_over_if_the_other_is_killed(files, killed):
    """The other process has stored two files, and holds the claims of two more."""
    command = [sys.executable, toy_job.__file__, "f2", *files]
    with subprocess.Popen(command) as other, ThreadPoolExecutor() as pool:
        try:
            wait_until(lambda: len(work()) == 3)
            ours = pool.submit(run, files)
            wait_until(lambda: len(list(Path("store").rglob("*.h5"))) == 6)
            assert not ours.done()
            if not killed:
                Path("go").touch()
                assert other.wait() == 0
        finally:
            other.kill()
        assert values(ours.result(), files) == list(range(8))
    theirs = [name for name, process in work() if int(process) == other.pid]
    assert theirs == ["f0", "f1", "f2", "f3"][: 3 if killed else 4]
    assert ours.result().extracted == set(files[2 if killed else 4 :])


def test_a_full_disk_is_explained_and_leaves_nothing_that_counts(files):
    resource = pytest.importorskip("resource")
    files[2].write_text("1 " * 2**20)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**23, limits[1]))
    try:
        with pytest.raises(InputError, match=r"cannot be written.*Free some space"):
            run(files)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(Path("store").rglob("*.partial"))
    assert run(files).extracted == set(files[2:])


def test_a_store_in_a_newer_format_is_refused(files):
    folder = run(files).entries[files[0]].parent
    folder.rename(folder.with_name(folder.name.replace("v1-", "v2-")))
    with pytest.raises(InputError, match=r"version 2.*Upgrade survbind"):
        FeatureStore(Path("store"))
