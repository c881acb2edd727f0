import os
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from timm.models._hub import save_for_hf

from survbind.synthetic.slides import draw_slide


@pytest.fixture(scope="session")
def tissue():
    """896 pixels a side, of which the 12 tiles that are not corners hold tissue."""
    return draw_slide(np.random.default_rng(0), 0.0)


@pytest.fixture(scope="session")
def tiny_timm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("timm")
    torch.manual_seed(0)
    save_for_hf(timm.create_model("test_resnet"), folder, safe_serialization=True)
    return folder


@pytest.fixture(scope="session")
def real_slides():
    if not (data := os.environ.get("SURVBIND_DATA")):
        pytest.skip("SURVBIND_DATA is not set")
    return Path(data, "formats")
