"""Against the architecture written out plainly, and against `medim` where that is installed."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional
from volume_parts import CPU, extract_one

from survbind.encoders import SamMed3D
from survbind.encoders.vit3d import Vit3d, _Attention
from survbind.errors import InputError
from survbind.extraction.volumes import VolumeExtractor
from survbind.synthetic.volumes import write_volume

WHOLE = [(slice(0, 128),) * 3]


def randomised(network):
    """Biases and position terms start at zero, which would hide the padding's effect."""
    torch.manual_seed(0)
    for name, parameter in network.requires_grad_(False).named_parameters():
        if parameter.ndim == 1 or "pos" in name:
            parameter += 0.5 * torch.randn_like(parameter)
    return network


def save(state, path="sam_med3d_turbo.pth", **extra):
    weights = {f"image_encoder.{name}": value for name, value in state.items()}
    weights["mask_decoder.iou_token.weight"] = torch.zeros(1, 8)
    options = {"args": argparse.Namespace(lr=8e-4), "best_dice": np.float64(0.5)}
    torch.save({"model_state_dict": weights, **options, **extra}, path)
    return str(path)


@pytest.fixture(scope="module")
def network():
    return randomised(Vit3d(width=16, heads=2, channels=8))


@pytest.mark.parametrize("span", [8, 14])
def test_one_key_stands_exactly_for_all_the_padding(span):
    attention = randomised(_Attention(8, 2, span))
    tokens = torch.randn(8, 8, 8, 8)
    padded = functional.pad(tokens, (0, 0, *(0, span - 8) * 3)).flatten(0, 2)
    places = torch.cartesian_prod(*[torch.arange(span)] * 3)
    real = (places < 8).all(dim=1)
    queries, keys, values = attention.qkv(padded).view(-1, 3, 2, 4).unbind(1)
    (d, h, w), (i, j, k) = places[real].T[..., None], places.T
    cube = queries.view(span, span, span, 2, 4)
    logits = torch.einsum("qhc,khc->hqk", queries[real], keys) / 4**0.5
    for along, table, offset in [
        (w, attention.rel_pos_d, d - k),
        (i, attention.rel_pos_h, h - k),
        (j, attention.rel_pos_w, j - k),
    ]:
        logits += (cube[d, h, along] * table[offset + span - 1, None]).sum(-1).permute(2, 0, 1)
    expected = attention.proj(torch.einsum("hqk,khc->qhc", logits.softmax(2), values).flatten(1))
    torch.testing.assert_close(attention(tokens.view(1, 512, 8))[0], expected)


def test_it_equals_the_makers_package():
    theirs = pytest.importorskip("medim.models.sam_med3d").ImageEncoderViT3D(
        img_size=128,
        embed_dim=16,
        num_heads=2,
        out_chans=8,
        norm_layer=partial(torch.nn.LayerNorm, eps=1e-6),
        use_rel_pos=True,
        window_size=14,
        global_attn_indexes=(2, 5, 8, 11),
    )
    model = SamMed3D(save(randomised(theirs).state_dict()), "float32").load(CPU)
    voxels = 100 * torch.randn(128, 128, 128)
    scored = (voxels - voxels[voxels > 0].mean()) / voxels[voxels > 0].std()
    [(_, vector)] = model(voxels, WHOLE)
    np.testing.assert_allclose(vector, theirs(scored[None, None]).mean((2, 3, 4))[0], atol=1e-5)


def test_windows_are_padded_and_standardised_and_those_with_nothing_are_skipped(network):
    voxels = np.zeros((256, 40, 30), dtype=np.float32)
    voxels[128:] = np.random.default_rng(0).normal(50, 200, (128, 40, 30))
    write_volume(Path("scan.nii"), voxels, np.diag([1.5, 1.5, 1.5, 1]))
    save(network.state_dict())
    plain, fast = (
        extract_one(VolumeExtractor(SamMed3D(".", precision)), Path("scan.nii"))
        for precision in ("float32", "auto")
    )
    assert plain.coords.tolist() == [[128, 0, 0]]
    window = np.pad(voxels[128:], [(0, 0), (0, 88), (0, 98)])
    scored = (window - window[window > 0].mean()) / window[window > 0].std(ddof=1)
    expected = network(torch.from_numpy(scored)[None]).mean((1, 2, 3))
    np.testing.assert_allclose(plain.features, expected, atol=1e-3)
    assert torch.cosine_similarity(torch.from_numpy(fast.features), expected) > 0.999


def test_a_checkpoint_loads_whole_and_safely_or_not_at_all(network):
    state = network.state_dict()
    short = {name: value for name, value in state.items() if not name.startswith("blocks.11.")}
    with pytest.raises(InputError, match="does not hold all the weights"):
        SamMed3D(save(short)).load(CPU)
    with pytest.raises(InputError, match="unsafe"):
        SamMed3D(save(state, hook=Path("any object"))).load(CPU)
    with pytest.raises(InputError, match=r"absent\.pth do not exist"):
        SamMed3D("absent.pth").key()
