"""Frozen image encoders, from `transformers`, `open_clip` and `timm`."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Literal

import torch
from safetensors import SafetensorError

from survbind.encoders import open_clip_text, transformers_text
from survbind.encoders.tile_model import ImageNetwork, TileModel
from survbind.encoders.weights import encoder_key, model_folder
from survbind.errors import InputError
from survbind.precision import fast_dtype

Precision = Literal["auto", "float32"]


class TileEncoder(ABC):
    """A frozen image model, which is loaded only when something has to be encoded.

    Args:
        model: A Hugging Face hub name, or a local folder.
        precision: `auto` is half precision on hardware that gains by it, and float32 elsewhere.
    """

    def __init__(self, model: str, precision: Precision = "auto") -> None:
        self.model = open_clip_text.without_source(model)
        self.precision = precision

    def key(self) -> str:
        return encoder_key(self)

    def load(self, device: torch.device) -> TileModel:
        dtype = fast_dtype(device) if self.precision == "auto" else torch.float32
        # Building a network draws random numbers, and a run must not depend on whether it did.
        with torch.random.fork_rng(devices=[]):
            return TileModel(self._load(model_folder(self.model)), device, dtype)

    @abstractmethod
    def _load(self, folder: Path) -> ImageNetwork: ...


class TransformersTiles(TileEncoder):
    """A CLIP-style `transformers` model, such as PLIP, or a vision model, such as Phikon.

    Args:
        model: A Hugging Face hub name, or a local folder.
        precision: `auto` is half precision on hardware that gains by it, and float32 elsewhere.
    """

    def __init__(self, model: str = "vinid/plip", precision: Precision = "auto") -> None:
        super().__init__(model, precision)

    def _load(self, folder: Path) -> ImageNetwork:
        with transformers_text.loading(folder) as transformers:
            steps = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        network = transformers_text.load_network(folder)

        def embed(images: torch.Tensor) -> torch.Tensor:
            if hasattr(network, "get_image_features"):
                return network.get_image_features(pixel_values=images).pooler_output
            output = network(pixel_values=images)
            states = output.last_hidden_state
            return states[:, 0] if states.ndim == 3 else output.pooler_output.flatten(1)

        example = steps(torch.zeros(3, 224, 224, dtype=torch.uint8), return_tensors="pt")
        height, width = example["pixel_values"].shape[-2:]
        mean, std = (steps.image_mean, steps.image_std) if steps.do_normalize else ([0.0], [1.0])
        return ImageNetwork(network, embed, (height, width), mean, std)


class OpenClipTiles(TileEncoder):
    """The image tower of any `open_clip` model that is on the hub or in a folder.

    Args:
        model: A hub name, with or without `hf-hub:`, or a folder with `open_clip_config.json`.
        precision: `auto` is half precision on hardware that gains by it, and float32 elsewhere.
    """

    def __init__(
        self, model: str = "timm/vit_base_patch32_clip_224.openai", precision: Precision = "auto"
    ) -> None:
        super().__init__(model, precision)

    def _load(self, folder: Path) -> ImageNetwork:
        tower = open_clip_text.load_network(folder).visual
        steps = tower.preprocess_cfg

        def embed(images: torch.Tensor) -> torch.Tensor:
            output = tower(images)
            return output[0] if isinstance(output, tuple) else output  # CoCa adds its tokens

        return ImageNetwork(tower, embed, _pair(steps["size"]), steps["mean"], steps["std"])


class TimmTiles(TileEncoder):
    """Any `timm` model, such as UNI, up to its classifier.

    Args:
        model: A hub name, with or without `hf-hub:`, or a folder with timm's `config.json`.
        arguments: What the model's card passes to `timm.create_model`. UNI needs
            `{init_values: 1.0e-5, dynamic_img_size: true}`. A layer is given by its name in
            `timm.layers` or `torch.nn`, as in `{mlp_layer: SwiGLUPacked, act_layer: SiLU}`.
        precision: `auto` is half precision on hardware that gains by it, and float32 elsewhere.
    """

    def __init__(
        self,
        model: str = "timm/resnet18.a1_in1k",
        arguments: dict[str, Any] | None = None,
        precision: Precision = "auto",
    ) -> None:
        super().__init__(model, precision)
        # Given another number of classes, timm would stop checking that every weight is there.
        self.arguments = {k: v for k, v in (arguments or {}).items() if k != "num_classes"}

    def _load(self, folder: Path) -> ImageNetwork:
        import timm

        layers = vars(torch.nn) | vars(timm.layers)
        arguments = {
            name: layers.get(value, value) if name.endswith("_layer") else value
            for name, value in self.arguments.items()
        }
        try:
            network: Any = timm.create_model(f"local-dir:{folder}", pretrained=True, **arguments)
        except (OSError, KeyError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
            raise InputError(
                f"{folder} is not a whole timm model: {str(error)[:400]}\nIf its model card passes "
                "arguments to timm.create_model, give them as the encoder's `arguments`."
            ) from error

        def embed(images: torch.Tensor) -> torch.Tensor:
            output = network.forward_head(network.forward_features(images), pre_logits=True)
            return output[:, 0] if output.ndim == 3 else output  # unpooled: the class token

        steps = timm.data.resolve_model_data_config(network)
        size = _pair(arguments.get("img_size", steps["input_size"][1:]))
        return ImageNetwork(network, embed, size, steps["mean"], steps["std"])


def _pair(size: Any) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[0], size[1])
