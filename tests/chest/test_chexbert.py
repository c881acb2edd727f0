import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from survbind import InputError
from survbind.encoders.chexbert import Chexbert
from survbind.metrics.reports import score_reports


@pytest.fixture
def parts(bert):
    """A tiny checkpoint in the layout of chexbert.pth, and a folder with no weights."""
    shutil.copytree(bert, "bert", ignore=shutil.ignore_patterns("*.safetensors"))
    torch.manual_seed(0)
    body = transformers.BertModel(
        transformers.BertConfig.from_pretrained(bert, initializer_range=1.0)
    )
    heads = torch.nn.ModuleList(torch.nn.Linear(16, count) for count in [4] * 13 + [2])
    state = body.state_dict(prefix="module.bert.") | heads.state_dict(prefix="module.linear_heads.")
    torch.save({"epoch": 3, "model_state_dict": state, "optimizer_state_dict": {}}, "chexbert.pth")
    return body.eval(), heads, state


def test_batches_give_the_labels_of_each_report_alone(parts):
    body, heads, _ = parts
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice(list("abcdef"), random.integers(1, 50))) for _ in range(40)]
    tokenizer = transformers.AutoTokenizer.from_pretrained("bert")
    classes = []
    for text in texts:
        first = body(**tokenizer(text, truncation=True, return_tensors="pt"))[0][0, 0]
        classes.append([head(first).argmax().item() for head in heads])
    assert set(np.ravel(classes)) == {0, 1, 2, 3}
    assert len(np.unique(classes, axis=0)) > 5

    labeller = Chexbert("chexbert.pth", "bert")
    expected = [[name in (1, 3) for name in row] for row in classes]
    assert labeller(["", *texts]).tolist() == [[False] * 14, *expected]
    assert score_reports(texts, texts, labeller=labeller, meteor=False)["chexbert_f1"]["value"] == 1


def test_wrong_files_are_refused(parts):
    state = parts[2]
    torch.save(state, "bare.pth")
    del state["module.linear_heads.13.bias"]
    torch.save({"model_state_dict": state}, "partial.pth")
    Path("damaged.pth").write_text("not a checkpoint")
    Path("empty").mkdir()
    for weights, bert, message in [
        ("absent.pth", "bert", "not a file"),
        ("damaged.pth", "bert", "damaged"),
        ("bare.pth", "bert", "model_state_dict"),
        ("partial.pth", "bert", "linear_heads.13.bias"),
        ("chexbert.pth", "empty", "config.json"),
    ]:
        with pytest.raises(InputError, match=message):
            Chexbert(weights, bert)
