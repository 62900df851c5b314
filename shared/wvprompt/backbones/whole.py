"""The backbone of the form `model`: an architecture with no weights, run on the prompt's tensors.

A prompt file may come from anyone. So only timm's ResNet and VisionTransformer are ever built, from
settings that are checked here, and nothing is read from a disk or a network.
"""

import re
import threading
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import lru_cache
from typing import Annotated, Any, Literal

import timm
import torch
from pydantic import BaseModel, ConfigDict, Field
from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from torch import Tensor, nn

from wvprompt.backbones import devices
from wvprompt.backbones.backbone import Backbone, Facts
from wvprompt.backbones.sources import converting
from wvprompt.backbones.sources.renaming import in_timm_names, joined_name
from wvprompt.backbones.sources.weights import loading
from wvprompt.backbones.transformer import Deep, Transformer, is_plain
from wvprompt.errors import InvalidInputError
from wvprompt.formats.architecture import Architecture, library_name
from wvprompt.formats.geometry import IMAGENET_COLOURS, Geometry

TRANSFORMERS_TYPES = ("vit", "dinov2", "dinov2_with_registers", "resnet")
_SMALLEST_PATCH = 8  # Attention's work grows as the fourth power of the patches along a side.
_GPU_BATCH = 32
_ROWS_PER_IMAGE = 32  # A second moment needs only a sample of each image's positions.

_Count = Annotated[int, Field(ge=0, le=64)]
_Size = Annotated[int, Field(ge=1, le=4096)]


class _TimmArguments(BaseModel):
    """The allowed arguments of `timm.create_model`. Others could name a file to read."""

    model_config = ConfigDict(extra="forbid")

    in_chans: Literal[3] = 3
    global_pool: str | None = None
    img_size: _Size | tuple[_Size, _Size] | None = None
    patch_size: _Size | tuple[_Size, _Size] | None = None
    embed_dim: _Size | None = None
    depth: _Count | None = None
    num_heads: _Count | None = None
    reg_tokens: _Count | None = None
    mlp_ratio: float | None = None
    init_values: float | None = None
    class_token: bool | None = None
    fc_norm: bool | None = None
    dynamic_img_size: bool | None = None


class _TransformersResNet(BaseModel):
    """The settings with which Transformers' ResNet equals timm's. Widths are checked later."""

    depths: tuple[_Count, _Count, _Count, _Count] = (3, 4, 6, 3)
    layer_type: Literal["basic", "bottleneck"] = "bottleneck"
    hidden_act: Literal["relu"] = "relu"
    downsample_in_first_stage: Literal[False] = False
    downsample_in_bottleneck: Literal[False] = False


class WholeModel(Backbone):
    """A backbone whose weights all come in `deep`, so that each pass serves only one prompt."""

    def __init__(self, name: str, architecture: Architecture) -> None:
        self.architecture = architecture
        super().__init__(name, devices.best_device())

    @staticmethod
    def knows(name: str) -> bool:
        return False

    def pretrained(self, name: str) -> tuple[nn.Module, Facts]:  # type: ignore[override]
        return nn.Identity(), Facts(name, self.width, *IMAGENET_COLOURS)

    @property
    def width(self) -> int:
        return self._skeleton().width

    def batch_size(self, canvas: int, deep: Deep | None = None) -> int:
        return _GPU_BATCH if self.device.type == "cuda" else super().batch_size(canvas)

    def sized(self, geometry: Geometry) -> Geometry:
        if transformer := self._skeleton().transformer:
            transformer.check_canvas(geometry.canvas, "This model")
        return geometry

    @torch.no_grad()
    def input_moments(
        self, batches: Iterable[Tensor], deep: Deep, names: list[str]
    ) -> list[Tensor]:
        """For each named weight, the second moment of its layer's input channels."""
        net = self._skeleton().net
        weights = (joined_name(library_name(name)) for name in names)
        layers = [net.get_submodule(name.removesuffix(".weight")) for name in weights]
        seen: dict[nn.Module, list[Tensor]] = {layer: [] for layer in layers}

        def note(layer: Any, given: tuple[Tensor]) -> None:
            values = given[0].movedim(1, -1) if isinstance(layer, nn.Conv2d) else given[0]
            rows = values.reshape(-1, layer.weight.shape[1])
            seen[layer].append(rows[:: len(rows) // (_ROWS_PER_IMAGE * len(values)) + 1].clone())

        with ExitStack() as hooks:
            for layer in seen:
                hooks.enter_context(layer.register_forward_pre_hook(note))
            for inputs in batches:
                self._features(inputs, deep)
        moments = {layer: (rows := torch.cat(seen[layer])).T @ rows / len(rows) for layer in seen}
        return [moments[layer] for layer in layers]

    def _features(self, inputs: Tensor, deep: Deep | None) -> Any:
        skeleton = self._skeleton()
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        state = {f"net.{name}": tensor for name, tensor in skeleton.state(deep or {}).items()}
        return torch.func.functional_call(skeleton, state, inputs)

    def _skeleton(self) -> "_Skeleton":
        return _skeleton(self.architecture, threading.get_ident())


def backbone_for(name: str, geometry: Geometry) -> Backbone:
    """The backbone that runs a prompt, which may hold a whole model's weights itself."""
    return WholeModel(name, geometry.architecture) if geometry.architecture else Backbone.load(name)


class _Skeleton(nn.Module):
    """The model without its classifier. It has no weights: each pass is given the prompt's."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        config = architecture.settings
        if not is_supported(config):
            raise unsupported(config)
        # Transformers' type of model, or None for one of timm's.
        self._type: str | None = None if "architecture" in config else config["model_type"]
        with torch.device("meta"):
            tensors = {name: torch.empty(shape) for name, shape in architecture.shapes}
            self.net: Any = self._empty(config, tensors)
        self.transformer = None
        if type(self.net) is not ResNet:
            self.transformer = Transformer(self.net, converting.antialiases(self._type))
            if not is_plain(self.net) or self.transformer.patch < _SMALLEST_PATCH:
                raise unsupported(config)
        self._require_shapes(self.state(tensors))
        self._reads_mean = str(self._type).startswith("dinov2")
        self.width = int(self.net.head_hidden_size) * (2 if self._reads_mean else 1)

    def state(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A prompt's tensors, as `net` names and shapes them. Gradients pass through."""
        named = {library_name(name): tensor for name, tensor in tensors.items()}
        if self._type == "resnet":
            return in_timm_names(named)
        return converting.timm_state(named, self._type) if self._type else named

    def forward(self, inputs: Tensor) -> Any:
        if self.transformer is None:
            return self.net(inputs)
        tokens = self.transformer(inputs, {})
        return (self.transformer.pooled if self._reads_mean else self.net.forward_head)(tokens)

    def _empty(self, config: dict[str, Any], tensors: Mapping[str, Tensor]) -> nn.Module:
        if self._type == "resnet":
            settings = _TransformersResNet(**config)
            block = BasicBlock if settings.layer_type == "basic" else Bottleneck
            return ResNet(block, settings.depths, num_classes=0)  # type: ignore[arg-type]
        if self._type:
            return converting.empty_model(self.state(tensors), config)
        name, given = config["architecture"], (config.get("model_args") or {}).items()
        # Dropout does nothing outside training, and the classifier is the prompt's head.
        arguments = _TimmArguments(**{k: v for k, v in given if not re.search("drop|classes", k)})
        return timm.create_model(name, num_classes=0, **arguments.model_dump(exclude_none=True))

    def _require_shapes(self, given: Mapping[str, Tensor]) -> None:
        own = [*self.net.named_parameters(), *self.net.named_buffers()]
        needed = {name: tensor.shape for name, tensor in own if tensor.is_floating_point()}
        if odd := set(needed.items()) ^ {(name, tensor.shape) for name, tensor in given.items()}:
            names = sorted({name for name, _ in odd})
            raise InvalidInputError(
                f"The weights are not those of the model that its config describes: {len(names)} "
                f"tensors are missing, extra or of another shape, such as {names[0]!r}. The "
                "classifier must be one linear layer, and the rest as the library builds it."
            )


def is_supported(config: Mapping[str, Any]) -> bool:
    """Whether this is the config.json of a ViT or a ResNet."""
    if "architecture" not in config:
        return config.get("model_type") in TRANSFORMERS_TYPES
    families = ["resnet", "vision_transformer", "deit"]
    return config["architecture"] in timm.list_models(module=families)


def unsupported(config: Mapping[str, Any]) -> InvalidInputError:
    name = str(config.get("architecture") or config.get("model_type"))
    return InvalidInputError(
        f"Only a ResNet, or a plain ViT or DINOv2 with patches of {_SMALLEST_PATCH} pixels or "
        f"more, can be protected, and this is {name[:80]!r}. To get a protected classifier for "
        "its task, run `wvprompt train` on labelled images."
    )


@lru_cache(32)
def _skeleton(architecture: Architecture, _thread: int) -> _Skeleton:
    """A skeleton for each thread, because `functional_call` puts its tensors into the module."""
    with loading("the model"), torch.inference_mode(False):
        return _Skeleton(architecture).eval()
