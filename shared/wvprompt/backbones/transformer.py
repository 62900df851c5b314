"""The pass through a vision transformer, at any canvas, with a deep prompt inside it.

No weight changes, so each image of a batch can have a prompt of its own.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from PIL import Image
from timm.layers.attention import Attention
from timm.layers.mlp import GluMlp, Mlp
from timm.layers.patch_embed import PatchEmbed
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor
from torch.nn import functional as F

from wvprompt.errors import InvalidInputError

# The tensors of a deep form, by name.
Deep = Mapping[str, Tensor]
# For each layer of one block, the prompt's two tensors: a scale and a shift, or LoRA's matrices.
Pairs = dict[str, tuple[Tensor, Tensor]]
# The layers of a block that a prompt may change, in the order that its tensors hold them.
LAYERS = ("norm1", "attn.qkv", "attn.proj", "norm2", "mlp.fc1", "mlp.fc2")
LINEAR_LAYERS = tuple(name for name in LAYERS if "norm" not in name)


def is_plain(model: Any) -> bool:
    """Whether `Transformer` computes what this model does."""
    return (
        type(model) is VisionTransformer
        and type(model.patch_embed) is PatchEmbed
        and model.pos_embed is not None
        and all(
            type(block) is Block
            and type(block.attn) is Attention
            and block.attn.gate is None
            and type(block.mlp) in (Mlp, GluMlp)
            for block in model.blocks
        )
    )


@dataclass(frozen=True)
class Transformer:
    model: Any
    antialias: bool = True
    kept: int = 0  # How many of its blocks are run. 0 is all of them.
    own_pooling: bool = False

    @property
    def patch(self) -> int:
        return int(self.model.patch_embed.patch_size[0])

    @property
    def layers(self) -> int:
        return self.kept or len(self.model.blocks)

    @property
    def width(self) -> int:
        return int(self.model.embed_dim)

    @property
    def features(self) -> int:
        """How many values `pooled` gives."""
        return self.width * (2 if self.model.has_class_token and not self.own_pooling else 1)

    @property
    def sites(self) -> list[int]:
        """The output width of each of a block's norms and linear layers, in `LAYERS` order."""
        block, width = self.model.blocks[0], self.width
        return [width, block.attn.qkv.out_features, width, width, block.mlp.fc1.out_features, width]

    @property
    def linear_sizes(self) -> tuple[list[int], list[int]]:
        """The input widths and the output widths of a block's linear layers."""
        layers = linear_layers(self.model.blocks[0])
        return [each.in_features for each in layers], [each.out_features for each in layers]

    def check_canvas(self, canvas: int, name: str) -> None:
        if canvas % self.patch:
            raise InvalidInputError(
                f"{name} takes a canvas that is a multiple of {self.patch}, "
                f"such as {canvas + -canvas % self.patch}."
            )

    def __call__(self, inputs: Tensor, deep: Deep) -> Tensor:
        """The model's own tokens after the last block kept, normalised: [n, tokens, width]."""
        for sequence in self._sequences(inputs, deep):  # noqa: B007
            pass
        normed: Tensor = self.model.norm(sequence)
        return normed

    def pooled_by_block(self, inputs: Tensor) -> Tensor:
        """With no prompt, the features that a head would read after each block: [n, blocks, -1]."""
        sequences = self._sequences(inputs, {})
        return torch.stack([self.pooled(self.model.norm(each)) for each in sequences], 1)

    def _sequences(self, inputs: Tensor, deep: Deep) -> Iterator[Tensor]:
        """Yield the model's own tokens, without the prompt's, after each block."""
        sequence = self._embedded(inputs)
        own = sequence.shape[1]
        tokens = deep["tokens"].unbind(-3) if "tokens" in deep else ()
        pairs, run = self.by_layer(deep), _scaled if "scale" in deep else _adapted
        for layer, block in enumerate(self.model.blocks[: self.layers]):
            if layer < len(tokens):
                added = tokens[layer].expand(sequence.shape[0], -1, -1)
                sequence = torch.cat([sequence[:, :own], added], 1)
            sequence = _block(block, sequence, pairs[layer], run) if pairs else block(sequence)
            yield sequence[:, :own] if tokens else sequence

    def by_layer(self, deep: Deep) -> list[Pairs]:
        """Cut the tensors of `scale_shift` or `lora` into those of each block's layers."""
        names: tuple[str, ...]
        if "scale" in deep:
            names, sizes = LAYERS, (self.sites, self.sites)
            tensors = [each.unsqueeze(-2) for each in (1 + deep["scale"], deep["shift"])]
        elif "down" in deep:
            names, sizes = LINEAR_LAYERS, self.linear_sizes
            dtype = self.model.blocks[0].attn.qkv.weight.dtype
            tensors = [deep["down"].to(dtype), deep["up"].to(dtype)]
        else:
            return []
        blocks = []
        for first, second in zip(*(each.unbind(-3) for each in tensors), strict=True):
            pairs = zip(first.split(sizes[0], -1), second.split(sizes[1], -1), strict=True)
            blocks.append(dict(zip(names, pairs, strict=True)))
        return blocks

    def pooled(self, sequence: Tensor) -> Tensor:
        """The class token, if any, joined to the mean patch token. Or the model's own pooling."""
        if self.own_pooling:
            features: Tensor = self.model.forward_head(sequence, pre_logits=True)
            return features
        patches = sequence[:, self.model.num_prefix_tokens :].mean(1)
        return torch.cat([sequence[:, 0], patches], 1) if self.model.has_class_token else patches

    @property
    def trained_side(self) -> int:
        """The side, in patches, of the images that the model was pretrained on."""
        return int(self.model.patch_embed.grid_size[0])

    def positions(self, side: int) -> Tensor:
        """The position embeddings for `side` by `side` patches: [side * side, width]."""
        trained = self.trained_side
        places: Tensor = self.model.pos_embed[0, -(trained**2) :]
        if side == trained:
            return places
        make = _cached_resizer if places.is_cuda else _resizer
        resize = make(trained, side, self.antialias, places.device, places.dtype)
        rows = (resize @ places.view(trained, -1)).view(side, trained, -1)
        return (resize @ rows).view(side * side, -1)

    def _embedded(self, inputs: Tensor) -> Tensor:
        model = self.model
        patches = model.patch_embed.proj(inputs)
        places = self.positions(int(patches.shape[-1]))
        placed = 0 if model.no_embed_class else model.num_prefix_tokens
        sequence = model.patch_embed.norm(patches.flatten(2).transpose(1, 2)) + places
        if prefix := [each for each in (model.cls_token, model.reg_token) if each is not None]:
            first = torch.cat(prefix, 1) + (model.pos_embed[:, :placed] if placed else 0)
            sequence = torch.cat([first.expand(sequence.shape[0], -1, -1), sequence], 1)
        embedded: Tensor = model.norm_pre(sequence)
        return embedded


def linear_layers(block: Any) -> list[Any]:
    return [block.get_submodule(name) for name in LINEAR_LAYERS]


def _scaled(layer: Any, values: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return torch.addcmul(shift, layer(values), scale)


def _adapted(layer: Any, values: Tensor, down: Tensor, up: Tensor) -> Tensor:
    """Apply a linear layer with LoRA's two matrices, which may have a batch axis."""
    values = values.to(down.dtype)
    if down.ndim == 3:
        return torch.baddbmm(layer(values), values @ down.mT, up)
    # On a 2-D input the sum can be made in place, which saves a copy of the layer's output.
    rows = values.flatten(0, 1)
    outputs: Tensor = layer(rows).addmm_(rows @ down.T, up)
    return outputs.view(*values.shape[:2], outputs.shape[1])


def _block(block: Any, sequence: Tensor, pairs: Pairs, run: Callable[..., Tensor]) -> Tensor:
    """Run a timm block, using `run` for each layer that has a pair of the prompt's tensors."""

    def apply(name: str, values: Tensor) -> Any:
        layer = block.get_submodule(name)
        return run(layer, values, *pairs[name]) if name in pairs else layer(values)

    attention, mlp = block.attn, block.mlp
    mixed = apply("attn.qkv", apply("norm1", sequence))
    query, key, value = mixed.unflatten(-1, (3, attention.num_heads, -1)).permute(2, 0, 3, 1, 4)
    heads = F.scaled_dot_product_attention(attention.q_norm(query), attention.k_norm(key), value)
    attended = attention.norm(heads.transpose(1, 2).flatten(2))
    sequence = sequence + block.ls1(apply("attn.proj", attended))

    hidden = apply("mlp.fc1", apply("norm2", sequence))
    if isinstance(mlp, GluMlp):
        gate, passed = hidden.chunk(2, -1)[:: -1 if mlp.gate_last else 1]
        hidden = mlp.act(gate) * passed
    else:
        hidden = mlp.act(hidden)
    changed: Tensor = sequence + block.ls2(apply("mlp.fc2", mlp.norm(hidden)))
    return changed


def _resizer(old: int, new: int, antialias: bool, device: Any, dtype: Any) -> Tensor:
    return torch.tensor(_bicubic(old, new, antialias), device=device, dtype=dtype)


# Used only on a GPU, since a CUDA graph cannot record a copy from the host. On a CPU the cache
# might keep one of the fake tensors that an export traces with.
_cached_resizer = cache(_resizer)


@cache
def _bicubic(old: int, new: int, antialias: bool) -> Any:
    """Bicubic resampling as a matrix. torch's own resize would slow a small pass by a tenth."""
    if antialias:  # As in timm, and the same as Pillow's.
        identity = Image.fromarray(np.eye(old, dtype=np.float32))
        return np.asarray(identity.resize((old, new), Image.Resampling.BICUBIC)).tolist()
    # As in Transformers: Keys' kernel at a = -0.75.
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    gaps = np.abs(centres - taps)
    near, far = np.polyval([1.25, -2.25, 0, 1], gaps), np.polyval([-0.75, 3.75, -6, 3], gaps)
    weights = np.where(gaps <= 1, near, far)[..., None] * np.eye(old)[taps.clip(0, old - 1)]
    return weights.sum(1).tolist()
