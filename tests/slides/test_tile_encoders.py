import json
import shutil
from pathlib import Path

import numpy as np
import open_clip
import pytest
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

from survbind.encoders.tiles import OpenClipTiles, TimmTiles, TransformersTiles
from survbind.errors import InputError

CPU = torch.device("cpu")
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = {"intermediate_size": 16, "image_size": 32, "patch_size": 16, **SMALL}
COLOURS = {"mean": [0.7, 0.5, 0.6], "std": [0.2, 0.3, 0.1]}


def plip(folder):
    """Laid out as PLIP is, with the old names in its preprocessing file."""
    settings = transformers.CLIPConfig(
        text_config={"intermediate_size": 16, **SMALL}, vision_config=VISION, projection_dim=6
    )
    network = transformers.CLIPModel(settings).eval()
    network.save_pretrained(folder)
    steps = {"feature_extractor_type": "CLIPFeatureExtractor", "size": 32, "crop_size": 32}
    steps |= {"image_mean": COLOURS["mean"], "image_std": COLOURS["std"], "resample": 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(steps))
    process = transformers.CLIPImageProcessor.from_pretrained(folder)
    return (
        TransformersTiles,
        {},
        lambda images: (
            network.get_image_features(**process(images, return_tensors="pt")).pooler_output
        ),
    )


def phikon(folder):
    network = transformers.ViTModel(
        transformers.ViTConfig(**VISION), add_pooling_layer=False
    ).eval()
    process = transformers.ViTImageProcessor(size={"height": 32, "width": 32}, resample=3)
    network.save_pretrained(folder)
    process.save_pretrained(folder)
    return (
        TransformersTiles,
        {},
        lambda images: network(**process(images, return_tensors="pt"))[0][:, 0],
    )


def clip(folder):
    architecture = {
        "embed_dim": 6,
        "vision_cfg": {"image_size": 32, "layers": 1, "width": 64, "patch_size": 16},
        "text_cfg": {"context_length": 12, "width": 8, "heads": 1, "layers": 1},
    }
    network = open_clip.CLIP(**architecture).eval()
    settings = {"model_cfg": architecture, "preprocess_cfg": COLOURS}
    (folder / "open_clip_config.json").write_text(json.dumps(settings))
    save_file(network.state_dict(), folder / "open_clip_model.safetensors")
    process = open_clip.image_transform(32, is_train=False, **COLOURS)
    return (
        OpenClipTiles,
        {},
        lambda images: network.encode_image(torch.stack([*map(process, images)])),
    )


def uni(folder):
    """As with UNI 2, the weights fit only with arguments that the folder does not record."""
    arguments = {"init_values": 0.5, "dynamic_img_size": True, "img_size": 32, "num_classes": 0}
    layers = {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU}
    network = timm.create_model("test_vit", pretrained_cfg_overlay=COLOURS, **arguments, **layers)
    save_file(network.eval().state_dict(), folder / "model.safetensors")
    settings = {"architecture": "test_vit", "num_classes": 0, "pretrained_cfg": COLOURS}
    (folder / "config.json").write_text(json.dumps(settings))
    process = timm.data.create_transform(32, crop_pct=1.0, interpolation="bicubic", **COLOURS)
    arguments |= {"mlp_layer": "SwiGLUPacked", "act_layer": "SiLU"}
    return (
        TimmTiles,
        {"arguments": arguments},
        lambda images: network(torch.stack([*map(process, images)])),
    )


@pytest.fixture(scope="module", params=[plip, phikon, clip, uni])
def saved(request, tmp_path_factory):
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("encoder")
    return folder, *request.param(folder)


@pytest.mark.parametrize(("side", "tolerance"), [(32, 1e-5), (80, 0.03)])
def test_an_encoder_equals_its_library_with_its_own_preprocessing(saved, tissue, side, tolerance):
    folder, kind, options, library = saved
    tiles = np.stack([tissue[at : at + side, 400 : 400 + side] for at in (20, 300, 500)])
    with torch.no_grad():
        expected = library([Image.fromarray(tile) for tile in tiles])
    ours = kind(str(folder), precision="float32", **options).load(CPU)(torch.from_numpy(tiles))
    np.testing.assert_allclose(ours, expected, atol=tolerance)


def test_half_precision_agrees_with_float32(saved, tissue, monkeypatch):
    monkeypatch.setattr("survbind.encoders.tiles.fast_dtype", lambda _: torch.bfloat16)
    folder, kind, options, _ = saved
    tiles = torch.from_numpy(tissue[None, 300:332, 300:332])
    half, full = (
        kind(str(folder), precision=p, **options).load(CPU)(tiles) for p in ("auto", "float32")
    )
    assert half.dtype == torch.float32 and not torch.equal(half, full)
    assert torch.cosine_similarity(half, full) > 0.999


def test_a_missing_weight_is_an_error_and_another_key(saved):
    folder, kind, options, _ = saved
    shutil.copytree(folder, "copy")
    assert kind("copy", **options).key() == kind(str(folder), **options).key()
    (file,) = Path("copy").glob("*.safetensors")
    weights = {name: weight.clone() for name, weight in load_file(file).items()}
    del weights[next(name for name in weights if "patch" in name or "conv1" in name)]
    save_file(weights, file)
    assert kind("copy", **options).key() != kind(str(folder), **options).key()
    with pytest.raises(InputError, match=r"not a whole|lacks 1 of"):
        kind("copy", **options).load(CPU)


def test_timm_drops_the_classifier_and_draws_no_random_numbers(tiny_timm):
    network = timm.create_model(f"local-dir:{tiny_timm}", pretrained=True, num_classes=0).eval()
    tiles = torch.randint(256, (2, 160, 160, 3), dtype=torch.uint8)
    state = torch.get_rng_state()
    ours = TimmTiles(str(tiny_timm), precision="float32").load(CPU)(tiles)
    assert torch.equal(state, torch.get_rng_state())
    process = timm.data.create_transform(
        **timm.data.resolve_model_data_config(network) | {"crop_pct": 1}
    )
    expected = network(torch.stack([process(Image.fromarray(tile.numpy())) for tile in tiles]))
    np.testing.assert_allclose(ours, expected.detach(), atol=1e-5)


def test_timm_without_the_cards_arguments_says_to_give_them(tmp_path):
    uni(tmp_path)
    with pytest.raises(InputError, match="`arguments`"):
        TimmTiles(str(tmp_path)).load(CPU)
