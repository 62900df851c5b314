"""A copy of the form `lora` as a folder that PEFT loads onto the public base model."""

import re
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from wvprompt.backbones.sources.renaming import transformers_layers
from wvprompt.backbones.transformer import Transformer
from wvprompt.errors import InvalidInputError
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.prompting.exporting import merged, saving
from wvprompt.prompting.importing import adapters
from wvprompt.prompting.prompt import Prompt

# timm's copies of the weights that Transformers has under `facebook/dinov2-SIZE`.
_TIMM_DINOV2 = re.compile(r"vit_(small|base|large)_patch14_dinov2\.lvd142m")


def adapter_files(file: PromptFile, base: str | None) -> saving.Files:
    """The files of a PEFT adapter. `base` is the base model's path, if that is a folder."""
    prompt = Prompt(file)
    transformer, name = prompt.backbone.transformer, prompt.backbone.name
    if not (transformer and prompt.form.rank and prompt.pooled):
        raise InvalidInputError(
            "Only the form `lora` with the mapping `head` is an adapter, and this is "
            f"{prompt.geometry.form} with {prompt.header.mapping}. Export it as `model` or ONNX."
        )
    # `kind` is Transformers' model type, or None for timm. `saved` holds `modules_to_save`.
    kind, saved = transformer.model.pretrained_cfg.get("model_type"), dict[str, Tensor]()
    if (twin := _TIMM_DINOV2.fullmatch(name)) and not transformer.own_pooling:
        kind, name, saved = "dinov2", f"facebook/dinov2-{twin[1]}", _embeddings(prompt, transformer)
    _require_head_fits(prompt, transformer, kind)
    older = prompt.geometry.older_names
    blocks, renamed = transformers_layers(kind, older=older) if kind else ("blocks", {})
    # A block whose two branches are scaled by zero passes its input on, as if it were cut away.
    for index in range(transformer.layers, len(transformer.model.blocks)):
        for number in (1, 2):
            saved[f"{blocks}.{index}.layer_scale{number}.lambda1"] = torch.zeros(transformer.width)
    head = "classifier" if kind else "head"
    saved |= merged.head_tensors(prompt, head, transformer.width if kind == "vit" else 0)

    # Keep only the rows that each layer uses, so that an imported adapter regains its own rank.
    pairs = {}
    for index, block in enumerate(transformer.by_layer(prompt.deep())):
        for layer, (down, whole_up) in block.items():
            parts = renamed.get(layer, [layer])
            for part, up in zip(parts, whole_up.chunk(len(parts), 1), strict=True):
                if (used := up.any(1)).any():
                    pairs[f"{blocks}.{index}.{part}"] = down[used], up[used]
    rank, tensors = max(len(down) for down, _ in pairs.values()), dict(saved)
    for layer, pair in pairs.items():
        down, up = (F.pad(matrix, (0, 0, 0, rank - len(matrix))) for matrix in pair)
        tensors |= {f"{layer}.lora_A.weight": down, f"{layer}.lora_B.weight": up.T}
    config: dict[str, Any] = {
        "peft_type": "LORA",
        "base_model_name_or_path": base or name,
        "r": rank,
        "lora_alpha": rank,
        "target_modules": [*pairs],
        "modules_to_save": sorted({re.sub(r"(?<=\.embeddings)\..*|\.\w+$", "", n) for n in saved}),
        "inference_mode": True,
    }
    if kind:
        config["auto_mapping"] = {
            "base_model_class": merged.CLASSES[kind],
            "parent_library": f"transformers.models.{kind}.modeling_{kind}",
        }
    arrays = {adapters.PREFIX + name: tensor.numpy(force=True) for name, tensor in tensors.items()}
    return {
        adapters.CONFIG: saving.as_json(config),
        adapters.WEIGHTS[0]: saving.as_safetensors(file, arrays),
        "classes.json": saving.as_json(prompt.classes),
        **merged.processor_of(prompt, kind or "vit"),
    }


def _require_head_fits(prompt: Prompt, transformer: Transformer, kind: str | None) -> None:
    """Raise unless the prompt fits its base's classifier, whose input an adapter cannot change."""
    if str(kind).startswith("dinov2"):
        # The giant's gated MLP is two layers in Transformers, and one in the form.
        reads, gives = transformer.linear_sizes
        fits = not transformer.own_pooling and gives[2] == reads[3]
    else:
        same_head = merged.reads_class_token_alone(prompt) if kind else transformer.own_pooling
        uncut = transformer.layers == len(transformer.model.blocks)
        fits = kind in (None, "vit") and same_head and uncut
    if not fits or not prompt.tensors()["up"].any():
        raise InvalidInputError(
            f"This prompt is no adapter of the stock classifier of {prompt.backbone.name}, which "
            "has other layers or reads other features. Export it as `model` or ONNX."
        )


def _embeddings(prompt: Prompt, transformer: Transformer) -> dict[str, Tensor]:
    """Embeddings that match timm's once Transformers has resized them without antialiasing."""
    side, trained = prompt.geometry.canvas // transformer.patch, transformer.trained_side
    identity = torch.eye(trained)[None, None]
    forward = F.interpolate(identity, (side, trained), mode="bicubic")[0, 0]
    stock, wanted = (
        transformer.positions(each).cpu().T.unflatten(1, (each, each)) for each in (trained, side)
    )
    back = torch.linalg.pinv(forward)
    positions = stock + back @ (wanted - forward @ stock @ forward.T) @ back.T
    tensors = merged.embeddings(transformer, positions.flatten(1).T.to(prompt.backbone.device))
    tensors["embeddings.mask_token"] = torch.zeros(1, transformer.width)
    return {f"dinov2.{name}": tensor for name, tensor in tensors.items()}
