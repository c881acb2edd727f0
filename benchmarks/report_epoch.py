"""An epoch of MRANet's report stage at the paper's sizes, on simulated chests and random weights.

The reference is plain PyTorch and transformers in float32: ResNet-50 at every step, and sections
padded to the batch's longest. It has the same trained parts, optimiser and stored text embeddings.
survbind runs through Lightning. It encodes the images once, which is timed apart.
"""

import argparse
import json
import tempfile
import time
from importlib.resources import files
from pathlib import Path

import lightning
import numpy as np
import timm
import tokenizers
import torch
import transformers
from safetensors.torch import save_file
from timing import DEVICE, best_seconds, matmul_gflops, peak_memory_gb, print_table
from torch import nn

from survbind.data.chest.studies import read_images
from survbind.data.splits import Split
from survbind.models.mranet.features import GRID, IMAGE_SIZE, encode_batch
from survbind.models.mranet.report_stage import TYPICAL_TOKENS
from survbind.models.trainable import Session
from survbind.study.config import Config
from survbind.study.console import quieten_lightning
from survbind.study.layers import read_layer
from survbind.synthetic import generate_chest_cohort

BATCH = 8


def save_random_models(folder, text, quick):
    """ResNet-50, GPT-2 medium, and a one-layer BERT: a text encoder takes no part in an epoch."""
    (folder / "resnet").mkdir()
    architecture = "resnet18" if quick else "resnet50"
    save_file(timm.create_model(architecture).state_dict(), folder / "resnet/model.safetensors")
    (folder / "resnet/config.json").write_text(json.dumps({"architecture": architecture}))

    learned = tokenizers.ByteLevelBPETokenizer()
    learned.train_from_iterator([text], 2000, 1, False, ["<|endoftext|>"])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=learned._tokenizer, eos_token="<|endoftext|>"
    )
    sizes = {"n_embd": 64, "n_layer": 2} if quick else {"n_embd": 1024, "n_layer": 24}
    bert = transformers.BertConfig(
        vocab_size=2000, hidden_size=64, num_hidden_layers=1, num_attention_heads=1
    )
    for name, network in {
        "gpt2": transformers.GPT2LMHeadModel(transformers.GPT2Config(n_head=16, **sizes)),
        "bert": transformers.BertModel(bert),
    }.items():
        network.save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)


class Watch(lightning.Callback):
    """Keeps the stage and each epoch's seconds."""

    def __init__(self):
        self.seconds = []

    def on_train_epoch_start(self, trainer, module):
        self.stage, self.start = module.stage, time.perf_counter()

    def on_train_epoch_end(self, trainer, module):
        float(trainer.callback_metrics["reports/train_loss"])  # waits for the device
        self.seconds.append(time.perf_counter() - self.start)
        if len(self.seconds) == trainer.max_epochs:
            trainer.save_checkpoint = lambda *_, **__: None  # a gigabyte that nobody reads


def train(folder, table):
    """Two epochs. Gives the stage, and the seconds of the faster epoch and of encoding."""
    paper = read_layer(Path(str(files("survbind.configs") / "mranet_paper.yaml")))["model"]
    own = {
        "backbone": {"model": str(folder / "resnet")},
        "text_encoder": {"model": str(folder / "bert")},
        "reports": {"decoder": str(folder / "gpt2"), "epochs": 2, "batch_size": BATCH},
        "stages": ["reports"],
    }
    data = {"class_path": "ChestXrayDataModule", "table": str(table), "features": str(folder)}
    trainer = {"devices": 1, "limit_val_batches": 0}
    config = Config.parse(
        "fit", layers=[{"model": paper}, {"model": own, "data": data, "trainer": trainer}]
    )
    model, data, watch = config.model().to(DEVICE), config.data(), Watch()
    data.load()
    everyone, nobody = np.arange(len(data.patients)), np.empty(0, dtype=int)
    data.current = Split("all", everyone, nobody, nobody)
    encoding = best_seconds(lambda: model.network.look(data.patients), 1)

    def new_trainer(epochs, **settings):
        return config.trainer(epochs, callbacks=[watch], logger=False, **settings)

    model.train_on(data, Session(new_trainer, DEVICE, folder / "last.ckpt"))
    return watch.stage, min(watch.seconds), encoding


def reference_loss(stage, folder):
    """The stage's loss of some images, written plainly."""
    network, sight = stage.network, stage.workshop.sight
    backbone, end = network.settings.backbone, network.language.end
    resnet = backbone.load().to(DEVICE, memory_format=torch.channels_last)
    gpt2 = transformers.GPT2LMHeadModel.from_pretrained(folder / "gpt2").requires_grad_(False)
    gpt2.to(DEVICE).eval()
    images = read_images(sight.studies.images, IMAGE_SIZE).to(DEVICE)
    boxes, channels = torch.from_numpy(sight.boxes).to(DEVICE), sight.features.channels

    def loss(rows):
        flat = encode_batch(resnet, backbone.pixels(images[rows], resnet), boxes[rows]).clone()
        tokens = flat[:, : GRID**2 * channels].unflatten(1, (GRID**2, -1))
        regions = flat[:, GRID**2 * channels :].unflatten(1, (boxes.shape[1], -1))
        sentences = network.sentences(network.regions(regions, tokens), None, None).flatten(0, 1)
        texts = sight.studies.sections[rows].ravel()
        embedded = torch.stack([stage.embeddings[text] for text in texts]).to(DEVICE)
        features = torch.cat([sentences, network.text_to_text(embedded)])

        cache = transformers.DynamicCache()
        for layer, linear in enumerate(network.decoder.prefix):
            prefix = linear(features).unflatten(1, network.decoder.prefix_shape)
            cache.update(*prefix.permute(2, 0, 3, 1, 4), layer)
        ids = [torch.tensor([end, *stage.tokens[text]]) for text in texts] * 2
        padded = nn.utils.rnn.pad_sequence(ids, True, -100).to(DEVICE)
        positions = torch.arange(padded.shape[1] - 1, device=DEVICE)[None]
        logits = gpt2(padded[:, :-1].clamp(min=0), cache, position_ids=positions).logits
        total = nn.functional.cross_entropy(
            logits.flatten(0, 1), padded[:, 1:].flatten(), reduction="sum"
        )
        return total / (len(rows) * TYPICAL_TOKENS)

    return loss


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only check that it runs")
    parser.add_argument("--studies", type=int, default=256 if DEVICE.type == "cuda" else 16)
    options = parser.parse_args()
    quieten_lightning()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        table = generate_chest_cohort(folder / "chests", options.studies, size=IMAGE_SIZE).table
        save_random_models(folder, table.read_text(), options.quick)
        stage, seconds, encoding = train(folder, table)
        memory, dtype = peak_memory_gb(), stage.network.language.dtype

        loss, batches = (
            reference_loss(stage, folder),
            np.array_split(stage.training, -(-options.studies // BATCH)),
        )
        with torch.no_grad():
            losses = float(sum(stage.mean_losses(batches[0]).values())), float(loss(batches[0]))
        assert np.isclose(*losses, rtol=0.01), f"The losses differ: {losses}."
        optimiser = torch.optim.AdamW(stage.parts.parameters(), 1e-5, fused=True)

        def epoch():
            for rows in batches:
                optimiser.zero_grad()
                loss(rows).backward()
                nn.utils.clip_grad_norm_(stage.parts.parameters(), 5.0)
                optimiser.step()

        reference = best_seconds(epoch, 2)

    config = stage.network.language.network.config
    tokens = 2 * sum(len(stage.tokens[text]) for text in stage.studies.sections.ravel())
    # The decoder's products, forward and for their inputs' gradient.
    work = 4 * tokens * config.n_embd * (12 * config.n_layer * config.n_embd + config.vocab_size)
    rows = [
        [
            name,
            str(own).removeprefix("torch."),
            time,
            reference / time,
            work / time / 1e9,
            matmul_gflops(own),
        ]
        for name, own, time in (
            ("reference", torch.float32, reference),
            ("survbind", dtype, seconds),
            ("survbind, with the one encoding", dtype, seconds + encoding),
        )
    ]
    print(f"{options.studies} studies, {tokens:,} tokens, on {DEVICE.type}.")
    print("Loss of one batch: survbind {:.4f}, reference {:.4f}.".format(*losses))
    print(
        f"survbind's peak memory: {memory:.1f} GB. With the reference: {peak_memory_gb():.1f} GB.\n"
    )
    print_table(["Epoch", "Precision", "Seconds", "Ratio", "Useful GFLOP/s", "Matmul peak"], rows)


if __name__ == "__main__":
    main()
