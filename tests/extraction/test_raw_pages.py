"""A patient's page shows the tiles and windows that its weights name."""

import base64
import io
import re

import numpy as np
import pandas as pd
from helpers import of_class
from PIL import Image
from volume_parts import save_tiny_timm

import survbind
from survbind.io.slides import open_slide
from survbind.synthetic import generate_cohort


def test_the_top_tile_is_cut_from_where_its_weight_says(tmp_path):
    cohort = generate_cohort("raw", patients=12, censored=0.1, missing=0, raw=True)
    table = pd.read_csv(cohort.table)
    table.loc[0, "slide"] += ";" + table.slide[1]
    table.loc[1, "slide"] = ""
    table.to_csv(cohort.table, index=False)
    tiles = of_class("encoders.TimmTiles", model=str(save_tiny_timm(tmp_path)))
    slices = of_class("encoders.SliceWise", encoder=tiles)
    modalities = {
        "slide": of_class("data.Slides", column="slide", encoder=tiles),
        "scan": of_class("data.Volumes", column="scan", encoder=slices),
    }
    config = {"data": {"table": str(cohort.table), "modalities": modalities}}
    survbind.fit(config, out="run", overrides={"trainer.max_epochs": 1, "model.linear": False})
    folder = survbind.explain("run", patients=["P00001"])

    (file,), (page,) = folder.glob("weights/*.csv"), folder.glob("pages/*.html")
    items, page = pd.read_csv(file), page.read_text("utf-8")
    files = items.query("kind == 'tile'").groupby("file", sort=False)
    pictures = re.findall(r'base64,([^"]+)" alt="Tile 1"', page)
    assert list(files.groups) == ["slides/P00001.svs", "slides/P00002.svs"]
    for (name, own), picture in zip(files, pictures, strict=True):
        top = own.loc[own.contribution.abs().idxmax()]
        with open_slide(cohort.table.parent / name) as slide:
            expected = np.asarray(slide.read((top.x, top.y, 224, 224), (256, 256)), float)
        shown = np.asarray(Image.open(io.BytesIO(base64.b64decode(picture))), float)
        assert np.corrcoef(shown.mean(-1).ravel(), expected.mean(-1).ravel())[0, 1] > 0.95
    assert page.count('alt="The attention of each tile"') == 2
    assert page.count('alt="Window ') == min(6, (items.kind == "window").sum()) > 0
