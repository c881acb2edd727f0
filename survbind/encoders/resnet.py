"""Pretrained ResNets, for radiographs."""

import json
from pathlib import Path
from typing import Any

import torch

from survbind.encoders.store import content_key
from survbind.encoders.weights import fingerprint, model_folder, read_checkpoint, weight_files
from survbind.errors import InputError


class ResNet:
    """A frozen ResNet, which is loaded only when something has to be encoded.

    Args:
        model: A timm model's hub name or folder, or a file that holds a flat ResNet-50 state dict
            with torchvision's names, such as PRIOR's.
        mean: The grey level, from 0 to 1, that is subtracted from each pixel.
        std: What each pixel is then divided by. Both defaults are ImageNet's.
    """

    def __init__(
        self, model: str = "timm/resnet50.a1_in1k", mean: float = 0.449, std: float = 0.226
    ) -> None:
        self.model = model
        self.mean = mean
        self.std = std

    def key(self) -> str:
        return content_key([type(self).__name__, self.mean, self.std, fingerprint(self._source())])

    def architecture(self) -> str:
        if (source := self._source()).is_file():
            return "resnet50"
        try:
            return json.loads((source / "config.json").read_text("utf-8"))["architecture"]
        except (OSError, ValueError, KeyError) as error:
            raise InputError(
                f"{source} is not a timm model: it needs timm's config.json."
            ) from error

    def load(self) -> Any:
        """The network without its classifier, in evaluation mode. Every weight must be there."""
        import timm

        file = weight_files(self._source())[0]
        state = read_checkpoint(file)
        try:
            channels = state["conv1.weight"].shape[1]
            network = timm.create_model(self.architecture(), num_classes=0, in_chans=channels)
            network.load_state_dict({k: v for k, v in state.items() if not k.startswith("fc.")})
        except (KeyError, RuntimeError) as error:
            raise InputError(
                f"{file} does not hold all the weights of a {self.architecture()} ({error})."
            ) from error
        return network.eval()

    def pixels(self, images: torch.Tensor, network: Any) -> torch.Tensor:
        """8-bit `[image, y, x]`, as the loaded network takes them."""
        grey = (images[:, None] / 255 - self.mean) / self.std
        channels = grey.expand(-1, network.conv1.in_channels, -1, -1)
        return channels.contiguous(memory_format=torch.channels_last)

    def _source(self) -> Path:
        path = Path(self.model).expanduser()
        if path.suffix in (".pt", ".pth", ".safetensors") and not path.is_file():
            raise InputError(
                f"The weights {path} do not exist. Download them, and give their path."
            )
        return path if path.is_file() else model_folder(self.model)
