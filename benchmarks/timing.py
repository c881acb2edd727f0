"""What the speed benchmarks share."""

import resource
import time

import torch

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def best_seconds(function, repeats=3):
    """The fastest of some calls. The first also warms up, so use one only for a long job."""
    times = []
    for _ in range(repeats):
        _finish()
        start = time.perf_counter()
        function()
        _finish()
        times.append(time.perf_counter() - start)
    return min(times)


def matmul_gflops(dtype=torch.float32):
    """What the hardware reaches on one large matrix product: the limit for any network."""
    side = 8192 if DEVICE.type == "cuda" else 1536
    matrix = torch.randn(side, side, device=DEVICE).to(dtype)
    return 2 * side**3 / best_seconds(lambda: matrix @ matrix, 5) / 1e9


def peak_memory_gb():
    """The most that this process has held so far, on the GPU if there is one."""
    if DEVICE.type == "cuda":
        return torch.cuda.max_memory_allocated() / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def print_table(header, rows):
    """Markdown, with three significant digits."""
    cells = [
        [f"{c:.3g}" if isinstance(c, float) and c < 1000 else _plain(c) for c in r] for r in rows
    ]
    for row in [header, ["---"] * len(header), *cells]:
        print("| " + " | ".join(row) + " |", flush=True)
    print()


def _plain(cell):
    return f"{cell:,.0f}" if isinstance(cell, float) else str(cell)


def _finish():
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
