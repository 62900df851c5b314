"""Translates tensor names from Transformers and VPT to timm's, which wvprompt uses."""

import re
from collections.abc import Mapping
from functools import lru_cache

import torch
from torch import Tensor

# These substitutions are applied in order, each to the result of the one before.
_RENAMES = {
    r"^(vit|dinov2|dinov2_with_registers|vision_model|transformer)\.": "",
    r"^embeddings\.(cls_token|class_embedding)$": "cls_token",
    r"^embeddings\.register_tokens$": "reg_token",
    r"^embeddings\.position_embedding(s|\.weight)$": "pos_embed",
    r"^embeddings\.patch_embeddings?(\.projection)?\.": "patch_embed.proj.",
    r"^pre_layrnorm\.": "norm_pre.",
    r"^(layernorm|post_layernorm|encoder\.encoder_norm)\.": "norm.",
    r"^(encoder\.)?layers?\.": "blocks.",
    r"\.(layernorm_before|layer_norm1|attention_norm)\.": ".norm1.",
    r"\.(layernorm_after|layer_norm2|ffn_norm)\.": ".norm2.",
    r"\.(attention\.attention|attention|self_attn)\.": ".attn.",
    r"\.attn\.([qkv])(uery|ey|alue|_proj)\.": r".attn.\1.",
    r"\.attn\.(output\.dense|out_proj|o_proj|out)\.": ".attn.proj.",
    r"\.layer_scale(\d)\.lambda1$": r".ls\1.gamma",
    r"\.(intermediate\.dense|mlp\.weights_in|ffn\.fc1)\.": ".mlp.fc1.",
    r"\.(output\.dense|mlp\.weights_out|mlp\.down_proj|ffn\.fc2)\.": ".mlp.fc2.",
    # The ResNet of Transformers, which counts from 0 where timm counts from 1.
    r"^resnet\.embedder\.embedder\.": "layer.0.",
    **{rf"^resnet\.encoder\.stages\.{n}\.layers": f"layer{n + 1}" for n in range(4)},
    **{rf"layer\.{n}\.convolution": f"conv{n + 1}" for n in range(3)},
    **{rf"layer\.{n}\.normalization": f"bn{n + 1}" for n in range(3)},
    r"shortcut\.convolution": "downsample.0",
    r"shortcut\.normalization": "downsample.1",
}
# timm has one layer where the others have several.
_JOINED = {
    ".attn.qkv.": (".attn.q.", ".attn.k.", ".attn.v."),
    ".mlp.fc1.": (".mlp.gate_proj.", ".mlp.up_proj."),
}


@lru_cache(4096)  # The form `model` renames its tensors at every pass.
def timm_name(name: str) -> str:
    """Translate one name. A part of a fused timm layer, such as `q` in `qkv`, keeps its own."""
    for pattern, replacement in _RENAMES.items():
        name = re.sub(pattern, replacement, name)
    return name


def joined_name(name: str) -> str:
    """Translate one name, giving the fused timm tensor's name for a part of it."""
    name = timm_name(name)
    for whole, parts in _JOINED.items():
        for part in parts:
            name = name.replace(part, whole)
    return name


def in_timm_names(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Rename and fuse tensors as in timm. Unknown names are kept, for the caller to refuse."""
    renamed = {timm_name(name): tensor for name, tensor in state.items()}
    for whole, parts in _JOINED.items():
        for first in [name for name in renamed if parts[0] in name]:
            names = [first.replace(parts[0], part) for part in parts]
            shapes = {renamed[name].shape if name in renamed else None for name in names}
            if len(shapes) == 1 and renamed[first].ndim:
                renamed[first.replace(parts[0], whole)] = torch.cat([*map(renamed.pop, names)])
    return renamed


def transformers_layers(model_type: str, *, older: bool) -> tuple[str, dict[str, list[str]]]:
    """Map timm's names back to Transformers': the blocks' prefix, and the layers that differ.

    Transformers still saves weights under its `older` names, but an adapter needs the module names
    of the version that loads it.
    """
    blocks, is_vit = f"{model_type}.encoder.layer", model_type == "vit"
    layers = {"norm1": ["layernorm_before"], "norm2": ["layernorm_after"]} if is_vit else {}
    if not older:
        layers["attn.qkv"] = [f"attention.{part}_proj" for part in "qkv"]
        layers["attn.proj"] = ["attention.o_proj"]
        return "vit.layers" if is_vit else blocks, layers
    layers["attn.qkv"] = [f"attention.attention.{part}" for part in ("query", "key", "value")]
    layers["attn.proj"] = ["attention.output.dense"]
    if is_vit:
        layers |= {"mlp.fc1": ["intermediate.dense"], "mlp.fc2": ["output.dense"]}
    return blocks, layers
