import html

import numpy as np
import pandas as pd

import survbind
from survbind.radiology.regions import SECTIONS
from survbind.study.radiographs import NOTICE


def test_a_page_shows_the_runs_own_boxes_risks_and_sentences(chest_config):
    run = survbind.fit(chest_config, out="run", overrides={"model.boxes": "table"})
    regions = pd.read_csv("run/regions.csv")
    patient = regions.patient_id[regions.regional_risk.argmax()]
    folder = survbind.explain("run", patients=[patient])

    expected = run.predictions.query("patient_id == @patient")
    found = pd.read_csv(folder / "explanations.csv")
    np.testing.assert_allclose(found.risk, expected.risk, rtol=1e-5)
    (file,) = folder.glob("weights/*.regions.csv")
    own = regions.query("patient_id == @patient").reset_index(drop=True)
    pd.testing.assert_frame_equal(pd.read_csv(file), own, atol=1e-4)

    page = html.unescape((folder / found.page[0]).read_text("utf-8"))
    assert page.count("data:image/jpeg") >= 2
    assert f"1: {own.region[own.regional_risk.argmax()]}" in page
    assert all(text in page for text in [NOTICE, *expected[list(SECTIONS)].iloc[0]])
