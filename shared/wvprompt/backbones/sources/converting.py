"""Converts a saved Transformers model to timm's VisionTransformer, running none of its code."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL.Image import Resampling
from timm.data import constants
from timm.layers.mlp import Mlp, SwiGLUPacked
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from wvprompt.backbones.backbone import Facts
from wvprompt.backbones.sources.renaming import in_timm_names
from wvprompt.backbones.sources.timm import facts_of
from wvprompt.backbones.sources.weights import loading, read_weights
from wvprompt.formats.backbone_folders import Saved, read_json, vision_config
from wvprompt.formats.geometry import IMAGENET_COLOURS


@dataclass(frozen=True)
class _Kind:
    """The defaults of Transformers for one model type, used where the saved files give no value."""

    eps: float
    colours: tuple[tuple[float, ...], tuple[float, ...]]
    activation: str = "gelu"
    crop_pct: float = 1
    crop_mode: str = "center"
    antialias: bool = False


_DINOV2 = _Kind(1e-6, IMAGENET_COLOURS, crop_pct=224 / 256)
_CLIP = _Kind(1e-5, (constants.OPENAI_CLIP_MEAN, constants.OPENAI_CLIP_STD), "quick_gelu")
_KINDS = {
    "dinov2": _DINOV2,
    "dinov2_with_registers": replace(_DINOV2, antialias=True),
    "vit": _Kind(1e-12, ((0.5,) * 3, (0.5,) * 3), crop_mode="squash"),
    "resnet": _Kind(1e-5, IMAGENET_COLOURS, "relu", crop_pct=224 / 256),
    "clip": _CLIP,
    "clip_vision_model": _CLIP,
}
_ACTIVATIONS = {"gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh"}
# The parts of a saved model that no image's features pass through.
_UNUSED = re.compile(
    r"text_|logit_scale|pooler\.|classifier\.|embeddings\.(mask_token|position_ids)"
)


def converted(name: str, saved: Saved) -> tuple[nn.Module, Facts]:
    with loading(name):
        config = vision_config(read_json(saved.config))
        state = timm_state(read_weights(saved.weights), kind := config["model_type"])
        with torch.device("meta"):
            model: Any = empty_model(state, config)
        # Copy the tensors, so that none stays memory-mapped from a file that may be replaced.
        model.load_state_dict(
            {key: tensor.to(torch.float32, copy=True) for key, tensor in state.items()}, assign=True
        )
        settings = preprocessing(saved.processor, kind, model.patch_embed.img_size[0])
        settings["input_size"] = (model.patch_embed.proj.in_channels, *settings["input_size"][1:])
        model.pretrained_cfg = settings | {"model_type": kind, "label_names": label_names(config)}
    facts = facts_of(model, name)
    return model, replace(facts, antialias=antialiases(kind), colours_known=bool(saved.processor))


def antialiases(model_type: str | None) -> bool:
    """Whether the model's library antialiases resized position embeddings. None means timm."""
    return model_type is None or _KINDS[model_type].antialias


def label_names(config: Mapping[str, Any]) -> list[str]:
    """The class names in index order, from the config of either timm or Transformers."""
    names = config.get("id2label") or config.get("label_names")
    names = names or config.get("pretrained_cfg", {}).get("label_names") or []
    names = [names[key] for key in sorted(names, key=int)] if isinstance(names, dict) else names
    # Transformers makes up such names for a model that was given none.
    return [] if names[:1] == ["LABEL_0"] else [str(name) for name in names]


def timm_state(saved: Mapping[str, Tensor], model_type: str) -> dict[str, Tensor]:
    """The tensors of a transformer that Transformers saved, in timm's names and shapes."""
    renamed = in_timm_names(saved)
    state = {key: tensor for key, tensor in renamed.items() if not _UNUSED.match(key)}
    width = state["cls_token"].numel()
    state["cls_token"] = state["cls_token"].float().view(1, 1, width)
    state["pos_embed"] = state["pos_embed"].float().view(1, -1, width)
    if (registers := state.pop("reg_token", None)) is not None and registers.numel():
        # In timm, either every token before the patches has a position or none has.
        state["reg_token"] = registers
        state["cls_token"] = state["cls_token"] + state["pos_embed"][:, :1]
        state["pos_embed"] = state["pos_embed"][:, 1:]
    if (projection := state.pop("visual_projection.weight", None)) is not None:
        state |= {"head.weight": projection, "head.bias": torch.zeros(len(projection))}
    # The other types' classifiers read more than the class token, which timm's head cannot.
    elif model_type == "vit" and "classifier.weight" in renamed:
        state |= {f"head.{part}": renamed[f"classifier.{part}"] for part in ("weight", "bias")}
    return state


def empty_model(state: dict[str, Tensor], config: dict[str, Any]) -> VisionTransformer:
    """Build the model with sizes taken from the tensors, so that a config cannot inflate them."""
    kind = _KINDS[config["model_type"]]
    width, channels, patch, _ = state["patch_embed.proj.weight"].shape
    registers = state["reg_token"].shape[1] if "reg_token" in state else 0
    gated = bool(config.get("use_swiglu_ffn"))
    activation = "silu" if gated else config.get("hidden_act", kind.activation)
    layers: dict[str, Any] = {
        "norm_layer": partial(nn.LayerNorm, eps=float(config.get("layer_norm_eps", kind.eps))),
        "act_layer": _ACTIVATIONS.get(activation, activation),
        "mlp_layer": SwiGLUPacked if gated else Mlp,
    }
    return VisionTransformer(
        img_size=patch * math.isqrt(state["pos_embed"].shape[1] - (not registers)),
        patch_size=patch,
        in_chans=channels,
        num_classes=len(state.get("head.bias", ())),
        embed_dim=width,
        depth=sum(key.endswith(".norm1.weight") for key in state),
        num_heads=config.get("num_attention_heads", 12),
        # timm multiplies this by the width and rounds down, hence the 0.5.
        mlp_ratio=(len(state["blocks.0.mlp.fc1.weight"]) + 0.5) / width,
        qkv_bias="blocks.0.attn.qkv.bias" in state,
        init_values=1 if "blocks.0.ls1.gamma" in state else None,
        reg_tokens=registers,
        no_embed_class=bool(registers),
        pre_norm="norm_pre.weight" in state,
        weight_init="skip",
        **layers,
    )


def preprocessing(processor: Path | None, model_type: str, side: int) -> dict[str, Any]:
    """The preprocessing as a timm `pretrained_cfg`, for pixels in 0..1. `side` is the default."""
    kind, saved = _KINDS[model_type], read_json(processor) if processor else {}
    saved = saved.get("image_processor") or saved
    colours = saved.get("image_mean", kind.colours[0]), saved.get("image_std", kind.colours[1])
    if not saved.get("do_normalize", True):
        colours = 0, 1
    white = 255 * saved.get("rescale_factor", 1 / 255) if saved.get("do_rescale", True) else 255
    mean, std = ((torch.tensor(each, dtype=torch.float64) / white).expand(3) for each in colours)
    crop_pct, crop_mode = kind.crop_pct, kind.crop_mode
    if size := saved.get("size"):
        # An older file gives a bare number, which ViT reads as the side of a square.
        keeps_shape = "shortest_edge" in size if isinstance(size, dict) else crop_mode == "center"
        crop = saved.get("do_center_crop", crop_mode == "center") and saved.get("crop_size")
        side = _side(crop or size)
        crop_pct, crop_mode = side / _side(size), "center" if keeps_shape else "squash"
        if "crop_pct" in saved:  # ConvNeXt's processor, which ResNets use too.
            crop_pct, crop_mode = (saved["crop_pct"], "center") if side < 384 else (1, "squash")
    usual = Resampling.BILINEAR if model_type == "vit" else Resampling.BICUBIC
    return {
        "input_size": (3, side, side),
        "interpolation": Resampling(saved.get("resample", usual)).name.lower(),
        "mean": tuple(mean.tolist()),
        "std": tuple(std.tolist()),
        "crop_pct": crop_pct,
        "crop_mode": crop_mode,
    }


def _side(size: Any) -> int:
    """The shorter side of an image processor's size, which is a number, a pair or a dict."""
    sides = size.values() if isinstance(size, dict) else size if isinstance(size, list) else [size]
    return int(min(filter(None, sides)))
