"""The interface of every backbone: a frozen model from normalised images to logits or features."""

import copy
import hashlib
import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, Self

import torch
from timm.models.resnet import ResNet
from torch import Tensor, nn

from wvprompt.backbones import devices, resnet
from wvprompt.backbones.transformer import Deep, Transformer, is_plain
from wvprompt.discovery import discover
from wvprompt.errors import InvalidInputError
from wvprompt.formats.backbone_names import resolve
from wvprompt.formats.geometry import Colours, Geometry
from wvprompt.formats.prompt_file import PromptFile


@dataclass(frozen=True)
class Facts:
    """What a source knows about a pretrained model."""

    name: str
    classes: int  # 0 with no classifier. The model's output is then treated as its logits.
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    only_canvas: int | None = None  # Set if the model takes no other input size.
    antialias: bool = True  # Whether its own library antialiases resized position embeddings.
    colours_known: bool = True  # False if `mean` and `std` are only its model type's defaults.


class Backbone(nn.Module, ABC):
    """A frozen model that maps [n, 3, side, side] to fp32 logits or, with `pooled`, features.

    `deep` holds a deep form's tensors, each with or without a leading batch axis.
    """

    model: Any
    mean: Tensor
    std: Tensor

    @staticmethod
    @abstractmethod
    def knows(name: str) -> bool:
        """Whether this source has a backbone of that name."""

    @staticmethod
    @abstractmethod
    def pretrained(name: str) -> tuple[nn.Module, Facts]:
        """Load the unmodified pretrained model, and the facts about it."""

    def __init__(self, name: str, device: torch.device | None = None) -> None:
        super().__init__()
        self.model, facts = self.pretrained(name)
        plain = is_plain(self.model)
        self.transformer = Transformer(self.model, facts.antialias) if plain else None
        self.name, self.only_canvas = facts.name, None if self.transformer else facts.only_canvas
        self.digest, self.colours_known = _weights_digest(self.model), facts.colours_known
        for key, values in (("mean", facts.mean), ("std", facts.std)):
            self.register_buffer(key, torch.tensor(values).view(3, 1, 1), persistent=False)
        self.eval()
        if isinstance(self.model, ResNet):
            resnet.rewrite(self.model)
        _freeze(self.model)
        self.to(device or devices.best_device())
        self.model.to(memory_format=torch.channels_last)
        self.bf16 = devices.has_bf16(self.device)
        self._bytes_per_image: dict[tuple[int | str, ...], int] = {}
        # Copies on Apple's GPU and in bf16. They are not submodules, which `to` would move too.
        self._helpers: list[Backbone] = []
        self._rounded: dict[torch.device, Backbone] = {}
        self.classes = facts.classes or self._count_outputs(pooled=False)
        if device is None and (helper := devices.helper_device()):
            self.share_work_with(helper)

    @staticmethod
    def create(name: str, device: torch.device | None = None) -> "Backbone":
        name = resolve(name)
        return _source_of(name)(name, device)

    @staticmethod
    def load(name: str) -> "Backbone":
        """This process's shared instance of the backbone, on the best device."""
        return _shared(resolve(name))

    def unshared(self) -> Self:
        """A copy that can be moved or cast alone. Until then it shares this one's memory."""
        shared = (*self.buffers(), *self._helpers, self._rounded)
        return copy.deepcopy(self, {id(kept): kept for kept in shared})

    def as_in(self, geometry: Geometry) -> Self:
        """A backbone with the same weights, and the geometry's number of blocks and pooling."""
        if (blocks := geometry.blocks) and not self.transformer:
            raise InvalidInputError(f"{self.name} is no plain transformer, so it has no blocks.")
        if not self.transformer:
            return self
        if blocks > (count := len(self.model.blocks)):
            raise InvalidInputError(f"{self.name} has {count} blocks, so it cannot keep {blocks}.")
        return self._like(replace(self.transformer, kept=blocks, own_pooling=geometry.own_pooling))

    def _like(self, transformer: Transformer | None) -> Self:
        """These weights, run with the settings of `transformer`."""
        ours = transformer and replace(transformer, model=self.model)
        if ours == self.transformer:
            return self
        other = copy.copy(self)
        other.transformer = ours
        return other

    @property
    def blocks(self) -> int:
        """How many of a transformer's blocks are kept, or 0 for all, as in a geometry."""
        return self.transformer.kept if self.transformer else 0

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    @property
    def device(self) -> torch.device:
        return self.mean.device

    @property
    def on_processor(self) -> bool:
        return self.device.type == "cpu" and not self._helpers

    @property
    def width(self) -> int:
        """How many features a head reads."""
        return self.transformer.features if self.transformer else self._measured_width

    @cached_property
    def _measured_width(self) -> int:
        return self._count_outputs(pooled=True)

    def outputs(self, pooled: bool) -> int:
        return self.width if pooled else self.classes

    def forward(self, inputs: Tensor, deep: Deep | None = None, pooled: bool = False) -> Tensor:
        return self._head(self._features(inputs, deep), pooled)

    def approximate(self, inputs: Tensor, deep: Deep | None = None, pooled: bool = False) -> Tensor:
        """`forward` in this machine's fastest arithmetic, for work that rounding does not harm."""
        for helper in self._helpers:
            there = {name: tensor.to(helper.device) for name, tensor in (deep or {}).items()}
            helper = helper._like(self.transformer)
            return helper.forward(inputs.to(helper.device), there, pooled).to(inputs.device)
        if not self.bf16:
            return self.forward(inputs, deep, pooled)
        with torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False):
            features = self._in_bf16()._features(inputs, deep)
        # The head stays in fp32: a linear mapping reads differences that bf16 would round away.
        return self._head(features.float() if isinstance(features, Tensor) else features, pooled)

    def pooled_by_block(self, inputs: Tensor) -> Tensor:
        """Run `Transformer.pooled_by_block`, in bf16 where the hardware has it."""
        transformer = (self._in_bf16() if self.bf16 else self).transformer
        assert transformer
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16):
            return transformer.pooled_by_block(inputs).float()

    def _in_bf16(self) -> "Backbone":
        """A cached copy with bf16 matrices, which autocast would otherwise cast at every pass."""
        if self.device not in self._rounded:
            with torch.inference_mode(False):
                rounded = self.unshared()
                for part in rounded.model.modules():
                    if type(part) in (nn.Linear, nn.Conv2d):
                        part.to(torch.bfloat16)
            self._rounded[self.device] = rounded
        return self._rounded[self.device]._like(self.transformer)

    def _features(self, inputs: Tensor, deep: Deep | None) -> Any:
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        if self.transformer:
            return self.transformer(inputs, deep or {})
        return getattr(self.model, "forward_features", self.model)(inputs)

    def _head(self, features: Any, pooled: bool) -> Tensor:
        if pooled and self.transformer:
            return self.transformer.pooled(features)
        if head := getattr(self.model, "forward_head", None):  # Only timm's models have one.
            features = head(features, pre_logits=True) if pooled else head(features)
        outputs: Tensor = features
        return outputs

    @property
    def _small_canvas(self) -> int:
        return self.only_canvas or (2 * self.transformer.patch if self.transformer else 64)

    @torch.no_grad()
    def _count_outputs(self, pooled: bool) -> int:
        inputs = self.mean.new_zeros(1, 3, self._small_canvas, self._small_canvas)
        return self.forward(inputs, pooled=pooled).shape[1]

    def share_work_with(self, device: torch.device) -> None:
        """Run `approximate` on `device` from now on, if its logits and gradients match ours."""
        side = self._small_canvas
        with torch.inference_mode(False), torch.enable_grad():
            inputs = torch.linspace(-1, 1, 3 * side**2).view(1, 3, side, side).requires_grad_()
            try:
                helper = self.unshared().to(device)
                both = [self(inputs), helper(inputs.to(device)).cpu()]
                slopes = [torch.autograd.grad(logits.sum(), inputs)[0] for logits in both]
            except RuntimeError as error:
                warnings.warn(f"{self.name} does not run on {device}: {error}", stacklevel=2)
                return
        if all((ours - theirs).norm() <= 0.05 * ours.norm() for ours, theirs in (both, slopes)):
            self._helpers = [helper]

    def normalised(self, images: Tensor, given: Colours | None = None) -> Tensor:
        colours = images.new_tensor(given) if given else (self.mean, self.std)
        # Repeated to a row's length, because broadcasting three values takes six times as long.
        mean, std = (
            each.flatten().repeat(1, images.shape[-1], 1).permute(2, 0, 1) for each in colours
        )
        return (images - mean) / std

    def batch_size(self, canvas: int, deep: Deep | None = None) -> int:
        """How many images to pass at once: what fits a processor's cache, or a GPU's memory."""
        if self.device.type != "cuda":
            return min(64, max(4, (150_000 if self.transformer else 400_000) // canvas**2))
        # A pass that trains a deep prompt keeps more than twice as much as one without.
        if (kind := (canvas, self.blocks, *(deep or ()))) not in self._bytes_per_image:
            trained = {name: t.detach().requires_grad_() for name, t in (deep or {}).items()}
            run = partial(self.approximate, deep=trained)
            self._bytes_per_image[kind] = devices.bytes_per_image(run, canvas, self.device)
        free = devices.free_memory(self.device)
        return devices.images_that_fit(free, self._bytes_per_image[kind])

    def check(self, file: PromptFile) -> None:
        """Raise unless `file` was made for these very weights."""
        header = file.header
        self.check_digest(header.backbone_digest)
        if self.sized(header.geometry) != header.geometry:
            raise InvalidInputError(f"The prompt's layers have the wrong shape for {self.name}.")
        if not file.reads(outputs := self.as_in(header.geometry).outputs(header.pooled)):
            raise InvalidInputError(
                f"The prompt's mapping has the wrong shape for the {outputs} "
                f"{'features' if header.pooled else 'classes'} of {self.name}."
            )

    def check_digest(self, digest: str) -> None:
        if digest != self.digest:
            raise InvalidInputError(
                f"This prompt was trained on other weights than those of {self.name} here "
                f"({digest[:19]}, not {self.digest[:19]})."
            )

    def sized(self, geometry: Geometry) -> Geometry:
        """`geometry`, with the layers and width that its form has here. Raises if it cannot fit."""
        canvas, transformer = geometry.canvas, self.as_in(geometry).transformer
        if self.only_canvas not in (None, canvas):
            raise InvalidInputError(f"{self.name} takes only a canvas of {self.only_canvas}.")
        if transformer:
            transformer.check_canvas(canvas, self.name)
        if geometry.form == "model":
            raise InvalidInputError(
                "The form `model` is for a model that you have already. Use `wvprompt protect`."
            )
        if not geometry.make_form().deep:
            return geometry
        if transformer is None:
            raise InvalidInputError(
                f"The form {geometry.form} needs a plain vision transformer, which {self.name} "
                "is not. Choose another backbone, or the form `frame`."
            )
        layers, width = transformer.layers, sum(transformer.sites)
        if geometry.tokens:
            layers, width = min(geometry.layers or layers, layers), transformer.width
        inputs = 0
        if geometry.rank:
            inputs, width = map(sum, transformer.linear_sizes)
        return geometry.model_copy(update={"layers": layers, "width": width, "inputs": inputs})


def _source_of(name: str) -> type[Backbone]:
    sources: dict[str, type[Backbone]] = discover("wvprompt.backbones.sources", "SOURCE")
    for source in sources.values():
        if source.knows(name):
            return source
    raise InvalidInputError(f"There is no pretrained model {name!r} in {' or '.join(sources)}.")


def pretrained(name: str) -> nn.Module:
    """The unmodified pretrained model, frozen, in fp32 on the CPU."""
    name = resolve(name)
    return _source_of(name).pretrained(name)[0].eval().requires_grad_(False)


def _weights_digest(model: nn.Module) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(model.state_dict().items()):
        if tensor.is_floating_point():
            digest.update(name.encode())
            digest.update(tensor.float().contiguous().numpy().data)
    return f"sha256:{digest.hexdigest()}"


@cache
def _shared(name: str) -> Backbone:
    return Backbone.create(name)


def _freeze(model: nn.Module) -> None:
    """Turn weights into buffers that are not saved, so a prompt's `state_dict` is its own."""
    for part in model.modules():
        owned = [*part.named_parameters(recurse=False), *part.named_buffers(recurse=False)]
        for name, tensor in owned:
            delattr(part, name)
            part.register_buffer(name, tensor.detach(), persistent=False)
