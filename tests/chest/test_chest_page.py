import numpy as np
import pandas as pd
import pytest
import torch
from bs4 import BeautifulSoup
from torchvision.ops import box_iou

import survbind
from survbind.radiology.regions import REGIONS, SECTIONS
from survbind.radiology.template import TEMPLATE


@pytest.fixture(scope="module")
def run(tmp_path_factory, chest_config):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", "")  # no Java, whose METEOR takes many seconds
        return survbind.fit(chest_config, out=tmp_path_factory.mktemp("page"))


def test_the_page_has_controls_and_no_report_id_or_path(run, tmp_path_factory):
    html = (run.directory / "report.html").read_text("utf-8")
    rows = {
        row.th.text: [float(cell.text.split()[0]) for cell in row.select("td:has(small)")]
        for row in BeautifulSoup(html, "html.parser").select("#reports tbody tr, #boxes tbody tr")
    }
    bleu = [run.metrics[f"bleu_1{control}"]["value"] for control in ("", "_constant", "_shuffled")]
    assert rows["BLEU-1"] == pytest.approx(bleu, abs=5.01e-4)

    spines = pd.read_csv(run.directory / "regions.csv").query("region == 'spine'")
    true = torch.tensor(spines.filter(like="true_").dropna().to_numpy())
    fixed = torch.tensor(64 * np.float64(TEMPLATE[[REGIONS.index("spine")]]))
    expected = [run.metrics["iou_spine"]["value"], box_iou(true, fixed).mean().item()]
    assert rows["spine"] == pytest.approx(expected, abs=1e-3)

    private = run.predictions[["patient_id", "image", "reference", "constant_report", *SECTIONS]]
    texts = {text for text in private.to_numpy().ravel() if len(text) > 5}
    assert not [text for text in texts if text in html]
    assert str(tmp_path_factory.getbasetemp()) not in html


def test_a_withheld_image_scores_as_a_table_without_images_does(run):
    without = survbind.test(run.directory, out="without", overrides={"data.use": ["clinical"]})
    withheld = run.analysis["withheld"]["image"]
    assert withheld["patients"] == len(without.predictions)
    assert withheld["without"] == pytest.approx(without.metrics["c_index"])
