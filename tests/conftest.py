import os
import re

import pytest
import torch
import transformers
from helpers import config_for

import survbind
from survbind.synthetic import generate_cohort

os.environ["WANDB_MODE"] = "disabled"
# The test processes share the cores.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    return generate_cohort(tmp_path_factory.mktemp("cohort"), patients=151, tiles=8, width=12)


@pytest.fixture(scope="session")
def bert(tmp_path_factory, cohort):
    """A tiny BERT with random weights, saved as a real one is."""
    texts = [file.read_text() for file in (cohort.table.parent / "reports").iterdir()]
    words = sorted(set(re.findall(r"[a-z]{2,}", " ".join(texts).lower())))
    letters = list("abcdefghijklmnopqrstuvwxyz0123456789")
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", ":", *words, *letters]
    tokens += [f"##{letter}" for letter in letters]
    folder = tmp_path_factory.mktemp("bert")
    vocabulary = {token: index for index, token in enumerate(tokens)}
    transformers.BertTokenizer(vocab=vocabulary, model_max_length=32).save_pretrained(folder)
    torch.manual_seed(0)
    settings = transformers.BertConfig(
        vocab_size=len(tokens),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        max_position_embeddings=32,
    )
    transformers.BertModel(settings).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def config(tmp_path_factory, cohort, bert):
    """All four modalities and clinical columns, trained briefly."""
    return config_for(cohort.table, bert, tmp_path_factory.mktemp("features"))


@pytest.fixture(scope="session")
def crossval_run(tmp_path_factory, config):
    return survbind.crossval(config, out=tmp_path_factory.mktemp("crossval"))


@pytest.fixture(scope="session")
def fit_run(tmp_path_factory, config):
    out = tmp_path_factory.mktemp("fit")
    return survbind.fit(config, out=out, overrides={"data.split": "split"})
