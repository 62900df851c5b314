"""A frozen timm classifier, made as fast as this machine allows."""

import hashlib
from functools import cache
from typing import Any, Self

import timm
import torch
from timm.models.resnet import ResNet
from torch import Tensor, nn

from wvprompt.backbones import frozen
from wvprompt.errors import InvalidInputError, UnavailableError
from wvprompt.formats.backbone_names import resolve
from wvprompt.formats.prompt_file import PromptFile


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def best_dtype(device: torch.device) -> torch.dtype:
    """bf16 where the hardware has it. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def pretrained(name: str) -> nn.Module:
    """The stock model, frozen, in fp32 on the CPU."""
    name = resolve(name)
    try:
        model = timm.create_model(name, pretrained=True)
    except RuntimeError as error:
        raise InvalidInputError(f"timm has no pretrained model {name!r}: {error}") from error
    except OSError as error:
        raise UnavailableError(f"The weights of {name} did not download: {error}") from error
    return model.eval().requires_grad_(False)


def weights_digest(model: nn.Module) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(model.state_dict().items()):
        if tensor.is_floating_point():
            digest.update(name.encode())
            digest.update(tensor.float().contiguous().numpy().data)
    return f"sha256:{digest.hexdigest()}"


class Backbone:
    """Call it on normalised images, [n, 3, side, side], for fp32 logits."""

    def __init__(
        self, name: str, device: torch.device | None = None, dtype: torch.dtype | None = None
    ) -> None:
        model: Any = pretrained(name)
        config = model.pretrained_cfg
        if not model.num_classes:
            raise InvalidInputError(f"{name} has no classifier, so there is nothing to map.")
        # With its tag, because a bare name's default weights may change with timm's version.
        self.name: str = ".".join(filter(None, (config["architecture"], config.get("tag"))))
        self.digest = weights_digest(model)
        self.classes: int = model.num_classes
        self.only_canvas = config["input_size"][-1] if config.get("fixed_input_size") else None
        self.device = device or best_device()
        self.dtype = dtype or best_dtype(self.device)
        self.mean, self.std = (
            torch.tensor(config[key], device=self.device).view(3, 1, 1) for key in ("mean", "std")
        )
        self._rewritten = isinstance(model, ResNet)
        self._model = model.to(self.device, memory_format=torch.channels_last)
        if self._rewritten:
            frozen.fold_batch_norm(model)
            frozen.switch_relus(model)
            model.requires_grad_(False)
            for part in model.children():
                if part is not model.fc:
                    part.to(self.dtype, memory_format=torch.channels_last)
            if self.device.type == "cpu" and torch.backends.mkldnn.is_available():
                frozen.pack(model)

    @classmethod
    def load(cls, name: str) -> Self:
        """The process's one copy of this backbone, on the best device."""
        return cls._load(resolve(name))

    @classmethod
    @cache
    def _load(cls, name: str) -> Self:
        return cls(name)

    def __call__(self, inputs: Tensor) -> Tensor:
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        if self._rewritten:
            features = self._model.forward_features(inputs.to(self.dtype))
        else:
            with torch.autocast(
                self.device.type, enabled=self.dtype != torch.float32, dtype=torch.bfloat16
            ):
                features = self._model.forward_features(inputs)
        # The head stays in fp32: a linear mapping reads differences that bf16 would round away.
        logits: Tensor = self._model.forward_head(
            features.float() if isinstance(features, Tensor) else features
        )
        return logits

    def normalised(self, images: Tensor) -> Tensor:
        # As whole rows, channels last: three values at a time take six times as long.
        mean, std = (
            each.flatten().repeat(1, images.shape[-1], 1).permute(2, 0, 1)
            for each in (self.mean, self.std)
        )
        return (images - mean) / std

    def batch_size(self, canvas: int) -> int:
        """How many images to pass at once. On a CPU, few enough to stay in its cache."""
        return 256 if self.device.type == "cuda" else min(64, max(4, 400_000 // canvas**2))

    def check(self, file: PromptFile) -> None:
        """Raise unless `file` was made for these very weights."""
        header, tensors = file.header, file.tensors
        if header.backbone_digest != self.digest:
            raise InvalidInputError(
                f"This prompt was trained on other weights than those of {self.name} here "
                f"({header.backbone_digest[:19]}, not {self.digest[:19]})."
            )
        if self.only_canvas not in (None, header.geometry.canvas):
            raise InvalidInputError(f"{self.name} takes only a canvas of {self.only_canvas}.")
        if "weight" in tensors:
            fits = tensors["weight"].shape[1] == self.classes
        else:
            fits = tensors["sources"].max() < self.classes
        if not fits:
            raise InvalidInputError(
                f"The prompt's mapping has the wrong shape for the {self.classes} classes "
                f"of {self.name}."
            )
