"""SurvBind's training epoch on simulated bags with four modalities, beside two references.

Both references are plain PyTorch with the paper's network and its three losses. One takes a patient
a step in float32, as MCAT and CLAM train. The other takes torchmil's padded batches from memory.
survbind runs through Lightning. An epoch's time leaves out validation.
"""

import argparse
import importlib.util
import tempfile
import time
from importlib.resources import files
from pathlib import Path

import lightning
import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits
from timing import DEVICE, best_seconds, matmul_gflops, peak_memory_gb, print_table
from torch import nn

from survbind.data import CohortDataModule, Features
from survbind.precision import fast_dtype
from survbind.study.config import Config
from survbind.study.console import quieten_lightning
from survbind.study.layers import read_layer
from survbind.survival import likelihoods

# Each modality's side, whether it is the hub, its vectors (None is --tiles), and their width.
MODALITIES = {
    "slide": ("image", True, None, None),
    "scan": ("image", False, 8, 384),
    "report": ("text", True, 8, 512),
    "notes": ("text", False, 4, 1024),
}
PRECISIONS = {torch.float32: "32-true", torch.bfloat16: "bf16-mixed", torch.float16: "16-mixed"}


def write_cohort(folder, patients, tiles, width):
    """Random features. Slides vary in size as real ones do, by a factor of about 1.6."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {"patient_id": range(patients), "time": random.integers(1, 2000, patients)}
    )
    table["event"] = random.integers(0, 2, patients)
    for name, (_, hub, count, own_width) in MODALITIES.items():
        lengths = (count or tiles) * random.lognormal(-0.125, 0.5, patients)
        pool = torch.randn(int(lengths.max()) + patients + 1, own_width or width)
        present = hub | (random.random(patients) > 0.3)
        table[name] = [f"{name}{row}.pt" if has else "" for row, has in enumerate(present)]
        for row in np.flatnonzero(present):
            torch.save(pool[row : row + 1 + int(lengths[row])].clone(), folder / table[name][row])
    table.to_csv(folder / "patients.csv", index=False)
    return table


class Pool(nn.Module):
    """The signature of torchmil's AttentionPool, for a bag that has no padding."""

    def __init__(self, width):
        super().__init__()
        self.score = nn.Sequential(nn.Linear(width, 128), nn.Tanh(), nn.Linear(128, 1, bias=False))

    def forward(self, bags, mask):
        return (self.score(bags).softmax(1).mT @ bags)[:, 0]


class Reference(nn.Module):
    def __init__(self, width, pool):
        super().__init__()
        widths = {name: own or width for name, (*_, own) in MODALITIES.items()}
        self.pools = nn.ModuleDict({name: pool(own) for name, own in widths.items()})
        self.adapters = nn.ModuleDict(
            {
                name: nn.Linear(own, 256) if MODALITIES[name][1] else self.two_layers(own, 256)
                for name, own in widths.items()
            }
        )
        self.fusion, self.head = pool(256), self.two_layers(256, 4)
        self.queues = {other: torch.zeros(64, 2, 256, device=DEVICE) for other in ("scan", "notes")}
        self.optimiser = torch.optim.AdamW(self.to(DEVICE).parameters(), 2e-4, fused=True)

    @staticmethod
    def two_layers(inputs, outputs):
        return nn.Sequential(nn.Linear(inputs, 256), nn.ReLU(), nn.Linear(256, outputs))

    def step(self, bags, masks, interval, event, dtype):
        with torch.autocast(DEVICE.type, dtype, enabled=dtype != torch.float32):
            each = {
                n: self.adapters[n](self.pools[n](bag, masks.get(n))) for n, bag in bags.items()
            }
            has = torch.stack([mask[:, 0] for mask in masks.values()], 1) if masks else None
            logits = self.head(self.fusion(torch.stack(list(each.values()), 1), has))
        chances = likelihoods.log_chances_from_logits(logits)
        loss = likelihoods.discrete_loss(*chances, interval, event).mean()
        loss += 0.1 * likelihoods.disambiguation_loss(*chances, interval, event).mean()
        for hub, other in (("slide", "scan"), ("report", "notes")):
            if other in each:
                pairs = torch.stack([each[hub], each[other]], 1).float()
                loss += 0.1 * self.contrast(
                    other, pairs[masks[other][:, 0] > 0] if masks else pairs
                )
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()

    def contrast(self, other, pairs):
        pairs = nn.functional.normalize(pairs, dim=2)
        keys = torch.cat([pairs, self.queues[other]])
        self.queues[other] = keys[:64].detach()
        logits = torch.stack([pairs[:, 0] @ keys[:, 1].T, pairs[:, 1] @ keys[:, 0].T]) / 0.07
        return -logits.log_softmax(2).diagonal(0, 1, 2).sum() / max(1, 2 * len(pairs))


def outcomes(table):
    return torch.tensor(table["time"] // 500).to(DEVICE), torch.tensor(table["event"] > 0).to(
        DEVICE
    )


def one_patient_a_step(table, width, read):
    model, (interval, event) = Reference(width, Pool), outcomes(table)
    rows = table[list(MODALITIES)].to_dict("records")

    def epoch():
        for row in torch.randperm(len(rows)).tolist():
            bags = {n: read(file).to(DEVICE)[None] for n, file in rows[row].items() if file}
            model.step(bags, {}, interval[row : row + 1], event[row : row + 1], torch.float32)

    return epoch


def padded_batches(table, width, read, dtype, size):
    from torchmil.data.collate import pad_tensors
    from torchmil.nn import AttentionPool

    model, (interval, event) = Reference(width, AttentionPool), outcomes(table)
    held = {
        name: [read(f) if f else torch.zeros(0, own or width) for f in table[name]]
        for name, (*_, own) in MODALITIES.items()
    }
    held = {name: [bag.to(DEVICE, dtype) for bag in bags] for name, bags in held.items()}

    def epoch():
        for rows in torch.randperm(len(table)).tensor_split(len(table) // size):
            padded = {n: pad_tensors([bags[r] for r in rows.tolist()]) for n, bags in held.items()}
            padded = {name: pair for name, pair in padded.items() if pair[0].shape[1]}
            bags, masks = ({n: pair[part] for n, pair in padded.items()} for part in (0, 1))
            model.step(bags, masks, interval[rows], event[rows], dtype)

    return epoch


class Stopwatch(lightning.Callback):
    def __init__(self):
        self.seconds = []

    def on_train_epoch_start(self, *_):
        self.start = time.perf_counter()

    def on_validation_start(self, *_):
        best_seconds(lambda: None, 1)  # waits for a GPU
        self.seconds.append(time.perf_counter() - self.start)


def ours(data, model, dtype, epochs):
    trainer = {"max_epochs": epochs, "enable_progress_bar": False, "precision": PRECISIONS[dtype]}
    config, stopwatch = Config.parse("fit", layers=[{"trainer": trainer}, model]), Stopwatch()
    with threadpool_limits(1, "blas"):
        config.trainer(callbacks=[stopwatch], logger=False).fit(config.model(), data)
    return min(stopwatch.seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, default=350)
    parser.add_argument("--tiles", type=int, default=4000)
    parser.add_argument("--width", type=int, default=512)
    parser.add_argument("--epochs", type=int, default=2, help="the fastest is reported")
    parser.add_argument("--in-memory", action="store_true", help="the loop reads no files")
    options = parser.parse_args()
    quieten_lightning()
    dtypes, epochs, width = {torch.float32: 0, fast_dtype(DEVICE): 0}, options.epochs, options.width
    recipe = read_layer(Path(str(files("survbind.configs") / "survbind_paper.yaml")))["model"]

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        table = write_cohort(folder, options.patients, options.tiles, width)
        modalities = {
            n: Features(n, side=side, hub=hub) for n, (side, hub, *_) in MODALITIES.items()
        }
        data = CohortDataModule(folder / "patients.csv", modalities)
        data.load()
        networks = {"the paper's network": {"model": recipe}, "the default five networks": {}}
        seconds = {
            (network, dtype): ours(data, model, dtype, epochs + 1)
            for network, model in networks.items()
            for dtype in dtypes
        }
        memory, tiles = peak_memory_gb(), data.patients.bags["slide"].lengths.sum()
        del data

        def read(file):
            return torch.load(folder / file, weights_only=True)

        if options.in_memory:
            read = {file.name: read(file.name) for file in folder.glob("*.pt")}.__getitem__
        loop, padded = best_seconds(one_patient_a_step(table, width, read), epochs), {}
        for dtype in dtypes if importlib.util.find_spec("torchmil") else ():
            runs = (padded_batches(table, width, read, dtype, size) for size in (2, 8, 32))
            padded[dtype] = min(best_seconds(run, 1 + (DEVICE.type == "cuda")) for run in runs)

    rows = [["one patient a step", "32-true", loop, 1.0, "", ""]]
    rows += [
        ["torchmil, best batch size", PRECISIONS[d], s, loop / s, 1.0, ""]
        for d, s in padded.items()
    ]
    for (network, dtype), own in seconds.items():
        # The attention layer's product, forward and for its weights' gradient.
        limit = 4 * tiles * width * 128 / 1e9 / matmul_gflops(dtype) if "paper" in network else ""
        beside = padded[dtype] / own if padded else "not installed"
        rows.append([f"survbind, {network}", PRECISIONS[dtype], own, loop / own, beside, limit])
    print(f"{options.patients} patients, {tiles:,} tiles of width {width}, on {DEVICE.type}.")
    print(f"survbind's peak memory: {memory:.1f} GB.\n")
    header = ["Epoch", "Precision", "Seconds", "Over the loop", "Over torchmil", "Limit, seconds"]
    print_table(header, rows)


if __name__ == "__main__":
    main()
