from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from survbind import InputError
from survbind.io.features import read_features

BAG = np.arange(12, dtype=np.float32).reshape(3, 4)


def h5(**datasets):
    with h5py.File("bag.h5", "w") as file:
        file.update(datasets)
    return Path("bag.h5")


def pt(content):
    torch.save(content, "bag.pt")
    return Path("bag.pt")


def npy(content):
    np.save("bag.npy", content)
    return Path("bag.npy")


@pytest.mark.parametrize(
    "write",
    [
        lambda: h5(features=BAG, coords=np.zeros((3, 2))),
        lambda: h5(feats=BAG.astype(np.float16), coords=np.zeros((3, 2))),
        lambda: h5(features=BAG[None]),
        lambda: pt(torch.tensor(BAG, requires_grad=True)),
        lambda: pt({"features": torch.tensor(BAG).bfloat16()}),
        lambda: npy(BAG.astype(">f8")),
    ],
    ids=["CLAM and TRIDENT", "STAMP", "batched", "tensor", "dict", "npy"],
)
def test_other_tools_layouts(write):
    bag = read_features(write())
    assert bag.dtype == np.float32
    np.testing.assert_array_equal(bag, BAG)


def test_a_slide_level_vector_is_a_bag_of_one():
    assert read_features(h5(features=BAG[0])).shape == (1, 4)


@pytest.mark.parametrize("shape", [(0,), (0, 4)])
def test_an_empty_slide_has_no_vectors(shape):
    assert len(read_features(h5(features=np.zeros(shape)))) == 0


class Runs:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: h5(coords=np.zeros((3, 2))), "only: coords"),
        (lambda: npy(np.where(BAG == 5, np.nan, BAG)), "NaN or infinite values, first in vector 1"),
        (lambda: npy(np.full((1, 2), 1e300)), "NaN or infinite"),
        (lambda: npy(np.zeros((2, 3, 4))), r"shape \(2, 3, 4\)"),
        (lambda: pt(Runs()), "unsafe"),
        (lambda: npy(np.array([Runs()])), "cannot be read"),
        (lambda: Path("slide.svs"), "not a feature file"),
    ],
)
def test_bad_files_are_refused_and_never_run(write, message):
    with pytest.raises(InputError, match=message):
        read_features(write())
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "write", [lambda: h5(features=BAG), lambda: pt(torch.ones(9)), lambda: npy(BAG)]
)
@pytest.mark.parametrize("kept", [0, 0.8])
def test_a_truncated_file_is_named(write, kept):
    path = write()
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=path.name):
        read_features(path)
