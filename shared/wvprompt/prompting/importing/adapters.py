"""The LoRA adapters that PEFT saves, as the two tensors of the form `lora`.

PEFT has a pair of matrices for each of a block's queries, keys and values, where the form has one
pair for all three. So each gets rows of its own in that pair, and the rest of `up` is zero.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from wvprompt.backbones.backbone import Backbone
from wvprompt.backbones.sources.renaming import timm_name
from wvprompt.backbones.sources.weights import read_weights
from wvprompt.backbones.transformer import Transformer
from wvprompt.errors import InvalidInputError

CONFIG = "adapter_config.json"
WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
PREFIX = "base_model.model."
MERGE = "merge it with PEFT's `merge_and_unload()`, save that model, and protect its folder."
# For each layer: its index among a block's four linear layers, its part, and the number of parts.
_LAYERS = {
    "attn.qkv": (0, 0, 1),
    "attn.q": (0, 0, 3),
    "attn.k": (0, 1, 3),
    "attn.v": (0, 2, 3),
    "attn.proj": (1, 0, 1),
    "mlp.fc1": (2, 0, 1),
    "mlp.fc2": (3, 0, 1),
}
_MATRIX = re.compile(r"(?:base_model\.model\.)?(.*)\.lora_([AB])(?:\.\w+)?\.weight")
# With any other initialisation, PEFT also changes base weights, which the adapter does not hold.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")


class Place(NamedTuple):
    """Where one linear layer's matrices lie in the form."""

    block: int
    site: int
    reads: slice
    gives: slice


def place_of(transformer: Transformer, layer: str) -> Place | None:
    """Locate a layer, named as in timm or Transformers, in the form. None if it has no place."""
    found = re.fullmatch(r"blocks\.(\d{1,3})\.(.*)\.weight", timm_name(f"{layer}.weight"))
    if not found or found[2] not in _LAYERS or int(found[1]) >= transformer.layers:
        return None
    (site, part, parts), (reads, gives) = _LAYERS[found[2]], transformer.linear_sizes
    start, length = sum(gives[:site]) + part * gives[site] // parts, gives[site] // parts
    read = slice(sum(reads[:site]), sum(reads[: site + 1]))
    return Place(int(found[1]), site, read, slice(start, start + length))


def pairs_in(names: Iterable[str]) -> dict[str, tuple[str, str]]:
    """For each adapted layer, the names of its two matrices."""
    found = defaultdict[str, dict[str, str]](dict)
    for name in names:
        if matrix := _MATRIX.fullmatch(name):
            found[matrix[1]][matrix[2]] = name
    return {layer: (both["A"], both["B"]) for layer, both in found.items() if len(both) == 2}


def stacked(
    transformer: Transformer, pairs: Iterable[tuple[Place, Tensor, Tensor]]
) -> dict[str, Tensor]:
    """Pack each layer's A [rank, inputs] and B [outputs, rank] into the form's two tensors."""
    used, placed = defaultdict[tuple[int, int], int](int), []
    for place, down, up in pairs:
        start = used[place[:2]]
        used[place[:2]] += len(down)
        placed.append((place, slice(start, start + len(down)), down, up))
    size = transformer.layers, max(used.values())
    downs, ups = (torch.zeros(*size, sum(lengths)) for lengths in transformer.linear_sizes)
    for place, rows, down, up in placed:
        downs[place.block, rows, place.reads], ups[place.block, rows, place.gives] = down, up.T
    return {"down": downs, "up": ups}


def read_tensors(folder: Path, config: Mapping[str, Any]) -> dict[str, Tensor]:
    """The adapter's tensors, by the names of its base's modules. All but plain LoRA is refused."""
    start = config.get("init_lora_weights", True)
    kinds = {
        f"is of the type {config.get('peft_type')}": config.get("peft_type") != "LORA",
        "uses DoRA": config.get("use_dora"),
        f"was started with {start}, which changes its base": start not in _PLAIN_STARTS,
        "repeats layers": config.get("layer_replication"),
    }
    if odd := [kind for kind, is_so in kinds.items() if is_so]:
        raise _not_plain(odd[0])
    if not (files := [folder / name for name in WEIGHTS if (folder / name).is_file()]):
        raise InvalidInputError(f"{str(folder)!r} holds no {' or '.join(WEIGHTS)}.")
    return {name.removeprefix(PREFIX): t for name, t in read_weights(files[:1]).items()}


def require_base(model: Backbone) -> None:
    kind = model.model.pretrained_cfg.get("model_type", "") if model.transformer else None
    if kind is None or kind.startswith("clip"):
        raise InvalidInputError(
            f"An adapter's base must be a plain ViT or DINOv2, and {model.name} is not. If it is a "
            f"ResNet, {MERGE}"
        )


def as_form(
    tensors: Mapping[str, Tensor], config: Mapping[str, Any], model: Backbone
) -> dict[str, Tensor]:
    assert model.transformer
    pairs, left = [], dict(tensors)
    for layer, names in sorted(pairs_in(tensors).items()):
        if place := place_of(model.transformer, layer):
            down, up = (left.pop(name).float() for name in names)
            lengths = [each.stop - each.start for each in (place.reads, place.gives)]
            if [down.shape[1], len(up)] != lengths:
                raise InvalidInputError(
                    f"The adapter's layers do not fit {model.name}. Give its own model as `base`."
                )
            pairs.append((place, down, up * _scale(config, layer, len(down))))
    if left or not pairs:
        raise _not_plain(f"changes {min(left)!r:.120}" if left else "holds no matrices")
    return stacked(model.transformer, pairs)


def _scale(config: Mapping[str, Any], layer: str, rank: int) -> float:
    patterns = (config.get("alpha_pattern") or {}).items()
    # PEFT reads each key as a regular expression, and an uploaded one could run for hours.
    if any(re.search(r"[^\w.^$\\]", key) for key, _ in patterns):
        raise _not_plain("has a regular expression in `alpha_pattern`")
    own = (alpha for key, alpha in patterns if re.fullmatch(rf"(.*\.)?({key})", layer))
    alpha = float(next(own, config.get("lora_alpha", 8)))
    return alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)


def _not_plain(why: str) -> InvalidInputError:
    return InvalidInputError(
        f"Only plain LoRA on a transformer's blocks is protected as an adapter, and this one {why}"
        f". Instead, {MERGE}"
    )
