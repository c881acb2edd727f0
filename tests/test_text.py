import json
import shutil
from pathlib import Path

import numpy as np
import open_clip
import pandas as pd
import pytest
import torch
import transformers
from helpers import save_table
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from survbind import InputError
from survbind.data import CohortDataModule, Text
from survbind.encoders import OpenClipText, TransformersText
from survbind.encoders.sections import DEFAULT_KEYWORDS, split_sections, split_to_fit
from survbind.encoders.text import TextModel
from survbind.io.atomic import atomic_path

CPU = torch.device("cpu")
TEXTS = ["tumor", "all nodes are free of tumor", "no vascular invasion"]


def test_reports_are_cut_at_headings_only():
    report = "Jo Doe\nFINAL  DIAGNOSIS: no history of cancer. Comments : none\nHistory\r\nwell"
    assert split_sections(report.replace("\r", ""), DEFAULT_KEYWORDS) == [
        "Jo Doe",
        "FINAL DIAGNOSIS: no history of cancer.",
        "Comments : none",
        "History well",
    ]


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from(["history:", "a.", "\n", " ", "é", "word", "x" * 30])),
    st.integers(1, 40),
)
def test_no_text_is_dropped_and_every_piece_fits(words, limit):
    text = "".join(words)
    pieces = split_to_fit(
        split_sections(text, ["history"]), lambda ts: [len(t) <= limit for t in ts]
    )
    assert "".join("".join(pieces).split()) == "".join(text.split())
    assert all(0 < len(piece) <= limit for piece in pieces)


def test_batched_encoding_equals_the_mean_state_of_each_text_alone(bert):
    tokenizer = transformers.AutoTokenizer.from_pretrained(bert)
    network = transformers.AutoModel.from_pretrained(bert)
    with torch.no_grad():
        alone = [network(**tokenizer(t, return_tensors="pt")).last_hidden_state[0] for t in TEXTS]
    [mean] = TransformersText(str(bert)).load(CPU).encode([TEXTS], batch_tokens=100)
    [first] = TransformersText(str(bert), pooling="first").load(CPU).encode([TEXTS], 100)
    np.testing.assert_allclose(mean, [states.mean(0) for states in alone], atol=1e-5)
    np.testing.assert_allclose(first, [states[0] for states in alone], atol=1e-5)


def test_a_clip_text_tower_gives_its_projected_embedding(bert):
    tokenizer = transformers.AutoTokenizer.from_pretrained(bert)
    tokenizer.model_input_names = ["input_ids", "attention_mask"]
    small = {
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
    }
    text = {"vocab_size": len(tokenizer), "max_position_embeddings": 12, "eos_token_id": 3}
    network = transformers.CLIPModel(
        transformers.CLIPConfig(text_config=small | text, vision_config=small, projection_dim=5)
    ).eval()
    network.save_pretrained("clip")
    tokenizer.save_pretrained("clip")
    model = TransformersText("clip").load(CPU)
    ours, long = model.encode([TEXTS, ["tumor " * 39 + "tumor"]], batch_tokens=100)
    with torch.no_grad():
        for text, vector in zip(TEXTS, ours, strict=True):
            state = network.text_model(**tokenizer(text, return_tensors="pt")).pooler_output
            np.testing.assert_allclose(vector, network.text_projection(state)[0], atol=1e-5)
    assert len(long) == 4  # ten words fit beside the two special tokens


def test_open_clip_equals_its_own_encoding_and_drops_no_text():
    architecture = {
        "embed_dim": 6,
        "vision_cfg": {"image_size": 32, "layers": 1, "width": 64, "patch_size": 16},
        "text_cfg": {"context_length": 12, "width": 8, "heads": 1, "layers": 1},
    }
    network = open_clip.CLIP(**architecture).eval()
    Path("clip").mkdir()
    Path("clip/open_clip_config.json").write_text(json.dumps({"model_cfg": architecture}))
    save_file(network.state_dict(), "clip/open_clip_model.safetensors")
    documents = [TEXTS, [" ".join(["cell"] * 10)], [" ".join(["cell"] * 11)]]
    ours, full, over = OpenClipText("clip").load(CPU).encode(documents, batch_tokens=100)
    with torch.no_grad():
        expected = network.encode_text(open_clip.tokenize(TEXTS, context_length=12))
    np.testing.assert_allclose(ours, expected, atol=1e-5)
    assert (len(full), len(over)) == (1, 2)


def test_missing_weights_are_an_error_and_never_random(bert):
    shutil.copytree(bert, "partial")
    weights = load_file("partial/model.safetensors")
    del weights["encoder.layer.0.output.dense.weight"]
    save_file(weights, "partial/model.safetensors")
    with pytest.raises(InputError, match="lacks 1 of the model's weights"):
        TransformersText("partial").load(CPU)


def test_an_unavailable_model_says_how_to_get_it(monkeypatch):
    def offline(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr("huggingface_hub.snapshot_download", offline)
    with pytest.raises(InputError, match=r"no network.*hf download vinid/plip"):
        TransformersText("vinid/plip").key()


@pytest.fixture
def encoded(monkeypatch):
    """The documents that have been through an encoder."""
    documents, encode = [], TextModel.encode

    def recording(self, new, batch_tokens):
        documents.extend(new)
        return encode(self, new, batch_tokens)

    monkeypatch.setattr(TextModel, "encode", recording)
    return documents


def vectors_of(cells, model, **encoder):
    table = pd.DataFrame({"patient_id": range(len(cells)), "time": 1, "event": 1, "report": cells})
    report = Text("report", TransformersText(str(model), **encoder))
    data = CohortDataModule(save_table(table), {"report": report}, features="store")
    data.load()
    return data.patients.bags["report"].vectors


def test_a_second_run_encodes_nothing_even_from_a_moved_encoder(bert, encoded):
    first = vectors_of(TEXTS, bert)
    torch.testing.assert_close(
        vectors_of(TEXTS, shutil.copytree(bert, "moved")), first, rtol=0, atol=0
    )
    assert len(encoded) == len(list(Path("store/report").glob("*/*.h5"))) == 3


def test_the_store_never_serves_a_stale_entry(bert, encoded):
    model = shutil.copytree(bert, Path("model"))
    Path("a.txt").write_text("tumor")
    results = [vectors_of(["a.txt"], model)]
    Path("a.txt").write_text("nodes")
    results += [vectors_of(["a.txt"], model), vectors_of(["a.txt"], model, pooling="first")]
    weights = load_file(model / "model.safetensors")
    save_file({name: 2 * weight for name, weight in weights.items()}, model / "model.safetensors")
    results.append(vectors_of(["a.txt"], model))
    assert len(encoded) == len(torch.cat(results).unique(dim=0)) == 4


def test_a_damaged_entry_is_encoded_again(bert):
    first = vectors_of(TEXTS[:1], bert)
    next(Path("store").rglob("*.h5")).write_bytes(b"cut short")
    torch.testing.assert_close(vectors_of(TEXTS[:1], bert), first)


def test_a_failed_write_leaves_the_old_file_and_no_other():
    Path("file").write_text("old")
    with pytest.raises(OSError, match="full"), atomic_path(Path("file")) as scratch:
        scratch.write_text("half")
        raise OSError("disk full")
    assert [file.read_text() for file in Path().iterdir()] == ["old"]


def test_text_in_files_equals_text_in_cells(bert):
    Path("a.txt").write_text(TEXTS[0], encoding="utf-16")
    Path("b").write_text(TEXTS[1])
    torch.testing.assert_close(vectors_of(["a.txt", "b"], bert), vectors_of(TEXTS[:2], bert))


@pytest.mark.parametrize(
    ("cell", "message"), [("lost.txt", "does not exist"), ("a.docx", "plain text")]
)
def test_a_file_name_is_never_taken_for_the_report(bert, cell, message):
    Path("a.docx").write_bytes(b"PK")
    with pytest.raises(InputError, match=f"row 3.*{message}"):
        vectors_of(["tumor", cell], bert)
