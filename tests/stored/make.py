"""Wrote `v1/`, from simulated patients. A new format gets a new folder: the old ones must stay.

python tests/stored/make.py
"""

import contextlib
import re
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import tokenizers
import torch
import transformers
from backbone import write_backbone
from safetensors.torch import load_file, save_file

import survbind
from survbind.study.trained import FORMAT_VERSION
from survbind.synthetic import generate_chest_cohort, generate_cohort

PATIENTS_KEPT = 4
ARCHIVED = Path("archived")
TRAINING = {"trainer": {"accelerator": "cpu"}, "wandb": {"mode": "disabled"}}


def of_class(name, **arguments):
    return {"class_path": f"survbind.{name}", "init_args": arguments}


def write_bert(folder, texts):
    words = sorted(set(re.findall(r"[a-z]{2,}", " ".join(texts).lower())))
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    transformers.BertTokenizer(vocab=vocabulary, model_max_length=32).save_pretrained(folder)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "max_position_embeddings": 32}
    settings = transformers.BertConfig(
        vocab_size=len(tokens), num_hidden_layers=1, num_attention_heads=2, **sizes
    )
    transformers.BertModel(settings).save_pretrained(folder)


def write_gpt2(folder, texts):
    learned = tokenizers.ByteLevelBPETokenizer()
    learned.train_from_iterator(texts, 300, special_tokens=["<|endoftext|>"])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=learned._tokenizer, eos_token="<|endoftext|>"
    )
    tokenizer.save_pretrained(folder)
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 2, "n_positions": 16, "initializer_range": 0.2}
    settings = transformers.GPT2Config(
        vocab_size=len(tokenizer), bos_token_id=0, eos_token_id=0, **sizes
    )
    transformers.GPT2Model(settings).save_pretrained(folder)


def keep_patients(table, files, kept):
    """The first few rows, and the files that they name."""
    rows = pd.read_csv(table, dtype=str, keep_default_na=False)[:PATIENTS_KEPT]
    for name in filter(None, rows[files].to_numpy().ravel()):
        (kept / name).parent.mkdir(exist_ok=True)
        shutil.copy(table.parent / name, kept / name)
    rows.to_csv(kept / table.name, index=False)
    return kept / table.name


def make_compressible(file):
    """Large weights repeat their first few. A detector's are zero, or its boxes would be chance."""
    state = load_file(file)
    for name, weight in state.items():
        if weight.is_floating_point() and "detector." in name:
            state[name] = torch.zeros_like(weight)
        elif weight.is_floating_point() and weight.numel() > 4096 and not name.endswith("scale"):
            state[name] = torch.from_numpy(np.resize(weight.flatten()[:61].numpy(), weight.shape))
    save_file(state, file)


def keep_model(name, config, table, kept, store):
    run = survbind.fit(config, TRAINING, out=f"runs/{name}")
    shutil.copytree(run.directory / "model", kept / name)
    if kept == ARCHIVED:
        for file in (kept / name).glob("*.safetensors"):
            make_compressible(file)
    else:
        assert all(fold.get("network_weight", 1) > 0 for fold in run.record["folds"].values())
    predicted = survbind.predict(
        kept / name, table, f"runs/{name}-new", overrides={"data.features": store}
    )
    shutil.copy(predicted.directory / "predictions.csv", kept / f"{name}.csv")


def keep_cohort_models(kept):
    table = generate_cohort("cohort", patients=400, signal="focal", tiles=12, width=8).table
    write_bert("bert", [file.read_text() for file in (table.parent / "reports").iterdir()])
    encoder = of_class("encoders.TransformersText", model="bert")
    modalities = {
        "slide": of_class("data.Features", column="slide", side="image", hub=True),
        "report": of_class("data.Text", column="report", encoder=encoder),
        "clinical": of_class("data.Columns", numeric=["age"], categorical=["sex", "stage"]),
    }
    data = of_class("data.CohortDataModule", table=str(table), modalities=modalities)
    sizes = {"width": 8, "instance_width": 8, "bag_attention": 4, "modality_attention": 4}
    models = {
        "survbind": of_class("models.SurvBind", architecture=sizes),
        "mmd": of_class("models.MMD", embedding=8, width=8),
    }
    few = keep_patients(table, ["slide", "report"], kept)
    for name, model in models.items():
        keep_model(name, {"data": data, "model": model}, few, kept, kept / "features")
    others = {
        "hgcn": of_class("models.HGCN", width=8),
        "shaspec": of_class("models.ShaSpec", width=8),
        "cox": of_class("models.Cox"),
    }
    for name, model in others.items():
        keep_model(name, {"data": data, "model": model}, few, ARCHIVED, kept / "features")
    shutil.copytree("bert", kept / "bert")


def keep_mranet(kept):
    """As it was trained, and so with no detector, completer or probes, which take megabytes."""
    table = generate_chest_cohort("chests", patients=40, size=48).table
    write_backbone(Path("resnet"))
    write_gpt2("gpt2", [table.read_text()])
    reports = {"decoder": "gpt2", "width": 8, "scale_width": 1, "slots": 1, "max_tokens": 8}
    model = of_class(
        "models.MRANet",
        backbone=of_class("encoders.ResNet", model="resnet"),
        reports=reports | {"findings": False, "half_precision": False, "epochs": 20},
        survival={"width": 4, "heads": 2, "linear": False},
    )
    data = of_class("data.ChestXrayDataModule", table=str(table), numeric=["age"], horizons=[20])
    few = keep_patients(table, ["image"], kept)
    keep_model("mranet", {"data": data, "model": model}, few, kept, "runs/features")
    shutil.copytree("gpt2", kept / "gpt2")


def keep_other_chest_models(kept):
    table = generate_chest_cohort("more chests", patients=80, size=48).table
    backbone = of_class("encoders.ResNet", model="resnet")
    encoders = {
        "backbone": backbone,
        "text_encoder": of_class("encoders.TransformersText", model="bert"),
    }
    detector = {"backbone": "resnet", "size": 48, "stages": 2, "width": 8, "head_width": 8}
    reports = {"decoder": "gpt2", "width": 8, "scale_width": 1, "slots": 1, "max_tokens": 8}
    survival = {"width": 4, "heads": 2}
    models = {
        "whole_mranet": of_class(
            "models.MRANet",
            detector=detector | {"proposals": 30, "epochs": 1},
            reports=reports | {"half_precision": False, "epochs": 20},
            survival=survival,
            **encoders,
        ),
        "multi_fuse": of_class("models.MultiFuse", survival=survival, **encoders),
        "image_only": of_class("models.ImageOnly", backbone=backbone, **survival),
    }
    for learner in ("forest", "cph", "mlp"):
        models[f"late_{learner}"] = of_class("models.LateFusion", learner=learner, **encoders)
    for name, model in models.items():
        boxes = "boxes.csv" if name == "whole_mranet" else None
        settings = {"table": str(table), "boxes": boxes, "numeric": ["age"], "horizons": [20]}
        config = {"data": of_class("data.ChestXrayDataModule", **settings), "model": model}
        keep_model(name, config, kept / "studies.csv", ARCHIVED, "runs/features")


if __name__ == "__main__":
    torch.manual_seed(0)
    folder = Path(__file__).resolve().parent / f"v{FORMAT_VERSION}"
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        keep_cohort_models(folder)
        keep_mranet(folder)
        keep_other_chest_models(folder)
        shutil.make_archive(folder / ARCHIVED, "xztar", ARCHIVED, owner="root", group="root")
