import json

import pytest
import timm
import tokenizers
import torch
import transformers
from helpers import of_class, portable_studies
from PIL import Image
from safetensors.torch import save_file

from survbind.data.chest.studies import read_images
from survbind.encoders import ResNet
from survbind.synthetic import generate_chest_cohort


@pytest.fixture(scope="session")
def chests(tmp_path_factory):
    return generate_chest_cohort(tmp_path_factory.mktemp("chests"), patients=41, size=64)


@pytest.fixture(scope="session")
def small_resnet(tmp_path_factory, chests):
    """A random ResNet, saved as timm saves a real one. Its batch norms have seen some chests."""
    folder = tmp_path_factory.mktemp("resnet")
    torch.manual_seed(0)
    network, images = timm.create_model("resnet18"), sorted(chests.table.parent.glob("images/*"))
    pixels = ResNet().pixels(read_images(images[:8], 224), network)
    torch.optim.swa_utils.update_bn([pixels], network)
    save_file(network.state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"architecture": "resnet18"}))
    return folder


@pytest.fixture(scope="session")
def gpt2(tmp_path_factory, chests):
    """A tiny GPT-2 with random weights, and a vocabulary of the simulated reports."""
    folder = tmp_path_factory.mktemp("gpt2")
    learned = tokenizers.ByteLevelBPETokenizer()
    learned.train_from_iterator([chests.table.read_text()], 500, special_tokens=["<|endoftext|>"])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=learned._tokenizer, eos_token="<|endoftext|>"
    )
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 80, "initializer_range": 0.2}
    settings = transformers.GPT2Config(
        vocab_size=len(tokenizer), bos_token_id=0, eos_token_id=0, **sizes
    )
    transformers.GPT2LMHeadModel(settings).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def chest_config(tmp_path_factory, chests, small_resnet, gpt2, bert):
    """Every stage, with tiny parts, for one epoch."""
    data = of_class(
        "data.ChestXrayDataModule",
        table=str(chests.table),
        features=str(tmp_path_factory.mktemp("features")),
        numeric=["age", "crp"],
        categorical=["sex"],
        boxes=str(chests.table.parent / "boxes.csv"),
        split="split",
        horizons=[20],
    )
    detector = {"size": 48, "stages": 2, "width": 8, "head_width": 16, "proposals": 30}
    model = of_class(
        "models.MRANet",
        backbone=of_class("encoders.ResNet", model=str(small_resnet)),
        text_encoder=of_class("encoders.TransformersText", model=str(bert)),
        detector={"backbone": str(small_resnet), **detector},
        reports={"decoder": str(gpt2), "width": 16, "scale_width": 2, "max_tokens": 12, "beams": 2},
        survival={"width": 8, "heads": 2},
    )
    trainer = {"max_epochs": 1, "limit_train_batches": 4, "accelerator": "cpu"}
    return {"data": data, "model": model, "trainer": trainer}


@pytest.fixture(scope="session")
def gappy(tmp_path_factory):
    """A table in which each modality is missing for a seventh of patients, and the truth."""
    folder = tmp_path_factory.mktemp("gappy")
    truth = generate_chest_cohort(folder, patients=220, size=64, seed=3)
    table = portable_studies(truth).assign(split=["train"] * 145 + ["val"] * 15 + ["test"] * 60)
    # A ResNet with random weights sees little of a lesion, so one also brightens the whole image.
    for image in table.image[truth.lesion_side != ""]:
        with Image.open(image) as picture:
            picture.point(lambda grey: 255 * (grey / 255) ** 0.4).save(image)
    for gap, columns in enumerate([["image"], ["findings", "impression"], ["age", "crp", "sex"]]):
        table.loc[gap::7, columns] = ""
    table.to_csv(truth.table, index=False)
    return truth, table.assign(truth=truth.log_hazard_ratio, lesion=truth.lesion_side != "")


@pytest.fixture(scope="module")
def without_java():
    """METEOR has its own test, and would add many seconds to each of these."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", "")
        yield
