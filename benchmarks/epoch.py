"""A training epoch on simulated bags, beside the usual loop of one patient a step.

The loop is plain PyTorch on tensors in memory, with the paper's network, and is timed with the
paper's three losses and with the survival loss alone. survbind runs all three, through Lightning.
"""

import argparse
import logging
import statistics
import tempfile
import time
import warnings
from collections import defaultdict
from importlib.resources import files
from pathlib import Path

import lightning
import torch
from threadpoolctl import threadpool_limits
from torch import nn

from survbind.data import CohortDataModule, Features
from survbind.models import SurvBind
from survbind.study.config import Config
from survbind.study.layers import read_layer
from survbind.survival import grid
from survbind.synthetic import generate_cohort

ROUNDS, EPOCHS = 3, 4


class OnePatient(nn.Module):
    def __init__(self, width):
        super().__init__()

        def attention(inputs):
            return nn.Sequential(nn.Linear(inputs, 128), nn.Tanh(), nn.Linear(128, 1))

        def two_layers(inputs, outputs):
            return nn.Sequential(nn.Linear(inputs, 256), nn.ReLU(), nn.Linear(256, outputs))

        self.pools = nn.ModuleList([attention(width), attention(width)])
        self.adapters = nn.ModuleList([nn.Linear(width, 256), two_layers(width, 256)])
        self.fusion, self.head = attention(256), two_layers(256, 4)

    def forward(self, bags):
        parts = zip(bags, self.pools, self.adapters, strict=True)
        each = torch.cat([adapt(pool(x).softmax(0).T @ x) for x, pool, adapt in parts if len(x)])
        return self.head(self.fusion(each).softmax(0).T @ each)[0].sigmoid(), each


def pseudo_label_loss(hazard, last):
    dying = hazard.log() + torch.log1p(-hazard).cumsum(0) - torch.log1p(-hazard)
    return -hazard[last + 1 :].detach().softmax(0) @ dying[last + 1 :]


def contrastive_loss(pair, queue):
    pair = nn.functional.normalize(pair, dim=1)
    keys = torch.cat([pair[None], queue])
    logits = torch.stack([keys[:, 1] @ pair[0], keys[:, 0] @ pair[1]]) / 0.07
    return -logits.log_softmax(1)[:, 0].mean(), keys[:-1].detach()


def usual_loop(patients, width, all_losses):
    split = [bags.pack().vectors.split(bags.lengths.tolist()) for bags in patients.bags.values()]
    intervals = grid.interval_of(
        grid.quantile_edges(patients.time, patients.event, 4), patients.time
    )
    network, queue = OnePatient(width), torch.zeros(64, 2, 256)
    optimiser = torch.optim.AdamW(network.parameters(), 2e-4, fused=True)
    for _ in range(EPOCHS):
        start = time.perf_counter()
        for row in torch.randperm(len(patients)).tolist():
            (hazard, each), last = network([bags[row] for bags in split]), intervals[row]
            outcome = hazard[last] if patients.event[row] else 1 - hazard[last]
            loss = -torch.log1p(-hazard[:last]).sum() - outcome.log()
            if all_losses and not patients.event[row]:
                loss = loss + 0.1 * pseudo_label_loss(hazard, last)
            if all_losses and len(each) == 2:
                alignment, queue = contrastive_loss(each, queue)
                loss = loss + 0.1 * alignment
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        yield time.perf_counter() - start


class Stopwatch(lightning.Callback):
    def __init__(self):
        self.seconds = []

    def on_train_epoch_start(self, *_):
        self.start = time.perf_counter()

    def on_validation_start(self, *_):
        self.seconds.append(time.perf_counter() - self.start)


def packed(model, data):
    stopwatch = Stopwatch()
    settings = {
        "trainer": {"max_epochs": EPOCHS, "accelerator": "cpu", "enable_progress_bar": False}
    }
    with threadpool_limits(1, "blas"):
        Config.parse("fit", layers=[settings]).trainer(callbacks=[stopwatch], logger=False).fit(
            model, data
        )
    return stopwatch.seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, default=500)
    parser.add_argument("--tiles", type=int, default=30)
    parser.add_argument("--width", type=int, default=192)
    options = parser.parse_args()
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")

    with tempfile.TemporaryDirectory() as folder:
        table = generate_cohort(folder, **vars(options)).table
        slide, scan = Features("slide", side="image", hub=True), Features("scan", side="image")
        data = CohortDataModule(table, {"slide": slide, "scan": scan})
        data.load()
    recipe = read_layer(Path(str(files("survbind.configs") / "survbind_paper.yaml")))["model"]
    # Interleaved, so that a busy moment on the machine does not fall on one side alone.
    seconds = defaultdict(list)
    for _ in range(ROUNDS):
        paper = Config.parse("fit", layers=[{"model": recipe}]).model()
        seconds["one patient a step"] += list(usual_loop(data.patients, options.width, True))[1:]
        seconds["the same, survival loss alone"] += list(
            usual_loop(data.patients, options.width, False)
        )[1:]
        seconds["survbind, the paper's network"] += packed(paper, data)[1:]
        seconds["survbind, default (5 networks)"] += packed(SurvBind(), data)[1:]
    for name, times in seconds.items():
        median = statistics.median(times)
        ratio = statistics.median(seconds["one patient a step"]) / median
        print(f"{name:32}{median:7.3f} s an epoch {ratio:6.1f}x")


if __name__ == "__main__":
    main()
