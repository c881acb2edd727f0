"""The stored MRANet's frozen ResNet, which is too large to keep, so it comes from a formula."""

import json

import numpy as np
import timm
import torch
from safetensors.torch import save_file


def write_backbone(folder):
    """Whole numbers times a power of two, so that every machine writes the same bytes."""
    state = timm.create_model("resnet18", num_classes=0, in_chans=1).state_dict()
    for name, weight in state.items():
        if weight.ndim == 4:
            index = np.arange(weight.numel(), dtype=np.int64)
            scrambled = (index * index % 65521 * 40503 + index * 7919) % 255 - 127
            scale = 2.0 ** -(6 + weight[0].numel().bit_length() // 2)
            state[name] = torch.from_numpy(scrambled * scale).float().view(weight.shape)
        elif name.endswith(".weight"):
            weight.fill_(1)
    folder.mkdir()
    save_file(state, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"architecture": "resnet18"}))
