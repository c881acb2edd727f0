from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lifelines.utils import concordance_index
from PIL import Image

from survbind import InputError
from survbind.data.chest.boxes import read_boxes
from survbind.synthetic import generate_chest_cohort


@pytest.fixture(scope="module")
def truth(tmp_path_factory):
    return generate_chest_cohort(tmp_path_factory.mktemp("chest"), patients=600, size=48)


@pytest.fixture(scope="module")
def studies(truth):
    return pd.read_csv(truth.table)


@pytest.fixture(scope="module")
def bright_share(truth, studies):
    """How much of the outer upper part of the right and the left lung's box is opaque."""
    images = [truth.table.parent / name for name in studies.image]
    boxes = read_boxes(truth.table.with_name("boxes.csv"), images)
    assert np.isfinite(boxes).all()
    shares = np.zeros((len(images), 2))
    for row, image in enumerate(images):
        pixels = np.asarray(Image.open(image))
        for side, (region, start, stop) in enumerate([(0, 0.1, 0.6), (8, 0.4, 0.9)]):
            x1, y1, x2, y2 = boxes[row, region] * 48
            left, right = (round(x1 + share * (x2 - x1)) for share in (start, stop))
            shares[row, side] = (pixels[round(y1) : round(y2), left:right] > 190).mean()
    return shares


def test_the_table(studies):
    assert studies.split.value_counts().to_dict() == {"train": 420, "val": 60, "test": 120}
    assert 0.44 < studies.event.mean() < 0.56
    assert 23 < studies.time.median() < 38
    assert 0.05 < studies.crp.isna().mean() < 0.15
    assert studies.drop(columns="crp").notna().all(axis=None)


def test_the_lesion_is_on_the_side_that_the_report_names(truth, studies, bright_share):
    assert 0.53 < (truth.lesion_side != "").mean() < 0.67
    for side, findings, impression in zip(
        truth.lesion_side, studies.findings, studies.impression, strict=True
    ):
        assert (f"opacity in the {side}" if side else "lungs are clear") in findings
        assert (f"{side} lung opacity" in impression) == bool(side)
        assert ("enlarged" in findings) == ("Cardiomegaly" in impression)
    # The patient's right lung is region 0, on the left of the image.
    seen = ~studies.findings.str.contains("enlarged") & (truth.lesion_side != "")
    brighter = np.where(bright_share[:, 0] > bright_share[:, 1], "right", "left")
    assert (brighter == truth.lesion_side)[seen].mean() > 0.95


def test_image_and_clinical_values_each_carry_half_of_the_risk(truth, studies, bright_share):
    def concordance(risk):
        return concordance_index(studies.time, -risk, studies.event)

    clinical = 0.8 * studies.age / 11 + 1.5 * np.log(studies.crp.fillna(60))
    assert concordance(truth.log_hazard_ratio) == pytest.approx(0.77, abs=0.04)
    assert concordance(clinical) == pytest.approx(0.68, abs=0.04)
    assert concordance(bright_share.max(axis=1)) == pytest.approx(0.68, abs=0.04)
    assert abs(np.corrcoef(clinical, bright_share.max(axis=1))[0, 1]) < 0.12


def test_a_seed_fixes_every_file():
    def files(folder, seed):
        generate_chest_cohort(folder, patients=3, seed=seed, size=32)
        return [file.read_bytes() for file in sorted(Path(folder).rglob("*.*"))]

    assert files("a", 0) == files("b", 0) != files("a", 1)


def test_a_folder_of_other_files_is_left_alone():
    Path("studies.csv").write_text("real")
    with pytest.raises(InputError, match="not a simulated cohort"):
        generate_chest_cohort(".", patients=3)
    assert Path("studies.csv").read_text() == "real"
