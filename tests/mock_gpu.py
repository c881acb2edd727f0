"""A mock CUDA device. Its tensors are marked CPU tensors, which obey CUDA's rules on mixing.

It takes the code's CUDA branches and finds a tensor on the wrong device. It says nothing of
kernels, autocast or speed.
"""

from contextlib import contextmanager

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
_MAY_MIX = {"copy_", "__deepcopy__", "_has_compatible_shallow_copy_type", "view_as"}
_INDEXING = {"__getitem__", "__setitem__"}


def on_gpu(tensor):
    return tensor.__dict__.get("on_gpu", False)


def _tensors(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def _marked(result, gpu):
    for tensor in _tensors(result):
        tensor.on_gpu = gpu
    return result


class _Rules(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = function.__name__, dict(options or {})
        if name in ("__get__", "__set__"):
            return self._attribute(function, *arguments)
        if name in ("to", "cpu"):
            return self._move(*arguments, **options or ({"device": CPU} if name == "cpu" else {}))
        tensors = _tensors([arguments, options])
        gpu = any(map(on_gpu, tensors))
        assert not (gpu and name in ("numpy", "__array__")), "a GPU tensor was given to NumPy"
        if name in _INDEXING:
            assert on_gpu(arguments[0]) or not gpu, "a CPU tensor was indexed from the GPU"
            tensors = _tensors([arguments[0], arguments[2:]]) if _tensors(arguments[1]) else []
        if name in _MAY_MIX:
            gpu = on_gpu(tensors[0])
        elif gpu:
            assert all(on_gpu(t) or not t.ndim for t in tensors), f"{name} mixes devices"
        if options.get("device") is not None:
            gpu = torch.device(options["device"]).type == "cuda"
            options["device"] = CPU if gpu else options["device"]
        result = function(*arguments, **options)
        return result if name == "_parse_to" else _marked(result, gpu)

    def _attribute(self, function, tensor, *value):
        name, gpu = function.__self__.__name__, on_gpu(tensor)
        if gpu and name in ("device", "is_cpu", "is_cuda"):
            return {"device": GPU, "is_cpu": False, "is_cuda": True}[name]
        if value and name == "data":
            tensor.on_gpu = on_gpu(*value)
        return _marked(function(tensor, *value), gpu)

    def _move(self, tensor, *arguments, copy=False, **options):
        like = _tensors(arguments)
        device, dtype, _, layout = torch._C._nn._parse_to(*arguments, **options)
        gpu = on_gpu(like[0]) if like else device.type == "cuda" if device else on_gpu(tensor)
        layout, copy = layout or torch.preserve_format, copy or gpu != on_gpu(tensor)
        return _marked(tensor.to(dtype or tensor.dtype, copy=copy, memory_format=layout), gpu)


@contextmanager
def mock_gpu():
    answers = {
        "is_available": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "get_device_capability": (6, 0),
        "get_rng_state": torch.zeros(1),
        "mem_get_info": (2**33, 2**33),
        **dict.fromkeys(["empty_cache", "set_device", "set_rng_state"]),
    }
    with pytest.MonkeyPatch.context() as patch, _Rules():
        for name, answer in answers.items():
            patch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
        patch.setattr(torch.accelerator, "current_accelerator", lambda *_, **__: None)
        yield
