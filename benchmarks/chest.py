"""MRANet on simulated chests, against the truth. Half of 600 patients are tested."""

import re
import sys
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import survbind
from survbind.data.chest.boxes import read_boxes
from survbind.study.trained import Stored
from survbind.synthetic import generate_chest_cohort

out = Path(sys.argv[1] if len(sys.argv) > 1 else "runs/chest-benchmark")
truth = generate_chest_cohort(out / "cohort", patients=600, seed=1)
table = pd.read_csv(truth.table).assign(split=["train"] * 260 + ["val"] * 40 + ["test"] * 300)
table.to_csv(truth.table, index=False)
config = str(files("survbind.configs") / "mranet_small.yaml")
options = {"data.table": truth.table, "wandb.mode": "disabled", "overwrite": True}

run = survbind.fit(config, out=out / "fused", overrides=options)
print(f"mean IoU {run.metrics['iou']['value']:.3f}")

boxes = read_boxes(out / "cohort/boxes.csv", [out / "cohort" / image for image in table["image"]])
training, tested = boxes[:260], boxes[300:]
hidden = np.random.default_rng(0).random(tested.shape[:2]) < 7 / 29
completer = Stored(out / "fused/model").load().folds[0].model.network.completer.eval()
with torch.no_grad():
    filled = completer(torch.from_numpy(np.where(hidden[..., None], np.nan, tested))).numpy()
errors = [np.abs(guess - tested)[hidden].mean() for guess in (filled, training.mean(axis=0))]
print("error of a hidden corner: completer {:.4f}, mean box {:.4f}".format(*errors))

side = pd.Series(truth.lesion_side, table["patient_id"])[300:]
side = side[side != ""]
lungs = run.predictions.set_index("patient_id")["lungs"][side.index]
named = [
    set(re.findall("left|right", text.lower())) == {own}
    for text, own in zip(lungs, side, strict=True)
]
regions = pd.read_csv(out / "fused/regions.csv")
sided = regions[regions["region"].str.match("(left|right) (?!atrium)")]
worst = sided.loc[sided.groupby("patient_id")["regional_risk"].idxmax()].set_index("patient_id")
pointed = worst["region"].str.split().str[0][side.index] == side
print(f"of {len(side)} lesions, side named {np.mean(named):.3f}, of top risk {pointed.mean():.3f}")

print(f"C-index, fused {run.metrics['c_index']['value']:.3f}")
for alone in ("image", "clinical"):
    only = {"data.use": [alone], "model.stages": ["image_risk", "fusion"], "data.boxes": None}
    metrics = survbind.fit(config, out=out / alone, overrides=options | only).metrics
    print(f"C-index, {alone} alone {metrics['c_index']['value']:.3f}")
