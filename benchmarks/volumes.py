"""SAM-Med3D on a 128³ window, beside its makers' package.

pip install medim
python benchmarks/volumes.py [--checkpoint sam_med3d_turbo.pth] [--tiny]

With no checkpoint, both get the same random weights in the official layout.
"""

import argparse
import tempfile
from pathlib import Path

import medim
import torch
from timing import DEVICE, best_seconds, print_table

from survbind.encoders import SamMed3D
from survbind.precision import fast_dtype

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--checkpoint", help="the official weights")
parser.add_argument("--tiny", action="store_true", help="a narrow network, to check the script")
options = parser.parse_args()


def their_model(folder):
    sizes = {"encoder_embed_dim": 32, "encoder_num_heads": 2} if options.tiny else {}
    if options.checkpoint:
        model = medim.create_model("SAM-Med3D", pretrained=True, checkpoint_path=options.checkpoint)
        return model, options.checkpoint
    model = medim.create_model("SAM-Med3D", **sizes)
    for name, parameter in model.image_encoder.named_parameters():
        if "pos" in name:  # these start at zero, which would hide a difference in their use
            torch.nn.init.normal_(parameter, std=0.1)
    torch.save({"model_state_dict": model.state_dict()}, folder / "random.pth")
    return model, str(folder / "random.pth")


@torch.inference_mode()
def compare(network, checkpoint, voxels, dtype, expected):
    """Both are timed from raw voxels on the device to a vector on the host."""
    ours = SamMed3D(checkpoint, "float32" if dtype == torch.float32 else "auto").load(DEVICE)
    count = 8 if DEVICE.type == "cuda" else 1
    vectors = {}

    def run_theirs():
        scored = (voxels - voxels[voxels > 0].mean()) / voxels[voxels > 0].std()
        with torch.autocast(DEVICE.type, dtype, enabled=dtype != torch.float32):
            embedding = network(scored.expand(count, 1, -1, -1, -1))
        vectors["theirs"] = embedding.float().mean((2, 3, 4))[0].cpu()

    def run_ours():
        for _, vector in ours(voxels, [(slice(128),) * 3] * count):
            vectors["ours"] = torch.from_numpy(vector)

    theirs, mine = (best_seconds(run, 2) / count for run in (run_theirs, run_ours))
    reference = expected.setdefault("float32", vectors["theirs"])
    cosine = torch.cosine_similarity(vectors["ours"], reference, dim=0)
    gap = float((vectors["ours"] - reference).abs().max())
    return [str(dtype).removeprefix("torch."), theirs, mine, theirs / mine, gap, f"{cosine:.6f}"]


torch.manual_seed(0)
with tempfile.TemporaryDirectory() as folder:
    model, checkpoint = their_model(Path(folder))
    network, expected = model.image_encoder.to(DEVICE).eval(), {}
    voxels = 40 + 200 * torch.randn(128, 128, 128, device=DEVICE)
    dtypes = dict.fromkeys([torch.float32, fast_dtype(DEVICE)])
    rows = [compare(network, checkpoint, voxels, dtype, expected) for dtype in dtypes]
print(f"Seconds a window on {DEVICE.type}, {torch.get_num_threads()} threads.")
print("Differences are from medim in float32.\n")
print_table(
    ["Precision", "medim", "survbind", "Times as fast", "Largest difference", "Cosine"], rows
)
