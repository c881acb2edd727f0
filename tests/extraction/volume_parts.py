"""What the tests of volumes and of extraction jobs share."""

import timm
import torch
from timm.models._hub import save_for_hf

CPU = torch.device("cpu")


def save_tiny_timm(folder, seed=0):
    """Random weights, saved as a timm model on the hub is."""
    torch.manual_seed(seed)
    network = timm.create_model("test_resnet", pretrained_cfg_overlay={"input_size": (3, 64, 64)})
    save_for_hf(network, folder, safe_serialization=True)
    return str(folder)


def extract_one(extractor, path):
    [(_, result)] = extractor.extract([path], CPU)
    if isinstance(result, Exception):
        raise result
    return result
