"""A deep prompt merged into its backbone's weights, in a folder that Transformers loads."""

import re
from typing import Any

import torch
from timm.layers.mlp import Mlp
from torch import Tensor, nn

from wvprompt.backbones.sources.renaming import transformers_layers
from wvprompt.backbones.transformer import LAYERS, Pairs, Transformer
from wvprompt.errors import InvalidInputError
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.prompting.exporting import saving
from wvprompt.prompting.prompt import Prompt

CLASSES = {
    "vit": "ViTForImageClassification",
    "dinov2": "Dinov2ForImageClassification",
    "dinov2_with_registers": "Dinov2WithRegistersForImageClassification",
}


def merged_files(file: PromptFile) -> saving.Files:
    prompt = Prompt(file)
    transformer = _mergeable(prompt)
    model, width, canvas = transformer.model, transformer.width, prompt.geometry.canvas
    first, hidden = model.blocks[0], model.blocks[0].mlp.fc1.out_features
    registers = model.reg_token.shape[1] if model.reg_token is not None else 0
    # Only DINOv2's classifier reads the mean patch token too, as our heads do.
    is_vit = reads_class_token_alone(prompt) and isinstance(first.ls1, nn.Identity)
    kind = "dinov2_with_registers" if registers else "vit" if is_vit else "dinov2"

    body = embeddings(transformer, transformer.positions(canvas // transformer.patch))
    body |= {"layernorm.weight": model.norm.weight, "layernorm.bias": _bias(model.norm)}
    if kind != "vit":
        body["embeddings.mask_token"] = torch.zeros(1, width)
    if registers:
        body["embeddings.register_tokens"] = model.reg_token
    for index, pairs in enumerate(transformer.by_layer(prompt.deep())):
        block = _merged_block(model.blocks[index], pairs, prompt.geometry.form, kind)
        body |= {f"encoder.layer.{index}.{name}": tensor for name, tensor in block.items()}
    tensors = {f"{kind}.{name}": tensor for name, tensor in body.items()}
    tensors |= head_tensors(prompt, "classifier", width if kind == "vit" else 2 * width)

    config = {
        "model_type": kind,
        "architectures": [CLASSES[kind]],
        "hidden_size": width,
        "num_hidden_layers": transformer.layers,
        "num_attention_heads": first.attn.num_heads,
        "layer_norm_eps": model.norm.eps,
        "image_size": canvas,
        "patch_size": transformer.patch,
        **({"intermediate_size": hidden} if kind == "vit" else {"mlp_ratio": hidden // width}),
        **({"num_register_tokens": registers} if registers else {}),
        **saving.labels(prompt.classes),
    }
    arrays = {name: tensor.numpy(force=True) for name, tensor in tensors.items()}
    return saving.model_files(file, config, arrays) | processor_of(prompt, kind)


def _merged_block(block: Any, pairs: Pairs, form: str, kind: str) -> dict[str, Tensor]:
    """One block's tensors with the prompt merged into them, under Transformers' names."""
    tensors, (_, renamed) = dict[str, Tensor](), transformers_layers(kind, older=True)
    for name in LAYERS:
        layer = block.get_submodule(name)
        weight, bias = layer.weight, _bias(layer)
        if form == "scale_shift":
            scale, shift = (row[0] for row in pairs[name])
            weight, bias = (weight.t() * scale).t(), bias * scale + shift
        elif name in pairs:
            down, up = pairs[name]
            weight = weight + up.T @ down
        parts = renamed.get(name, [name])
        for suffix, tensor in (("weight", weight), ("bias", bias)):
            for part, values in zip(parts, tensor.chunk(len(parts)), strict=True):
                tensors[f"{part}.{suffix}"] = values
    for number, scale in enumerate((block.ls1, block.ls2) if kind != "vit" else (), 1):
        ones = torch.ones_like(block.norm1.weight)
        tensors[f"layer_scale{number}.lambda1"] = getattr(scale, "gamma", ones)
    return tensors


def processor_of(prompt: Prompt, model_type: str) -> saving.Files:
    settings = prompt.backbone.model.pretrained_cfg
    return saving.image_processor(prompt.geometry, (settings["mean"], settings["std"]), model_type)


def reads_class_token_alone(prompt: Prompt) -> bool:
    transformer = prompt.backbone.transformer
    return transformer is not None and not prompt.tensors()["weight"][:, transformer.width :].any()


def embeddings(transformer: Transformer, positions: Tensor) -> dict[str, Tensor]:
    """The embedding layer's tensors under Transformers' names, with these `positions`."""
    model, projection = transformer.model, transformer.model.patch_embed.proj
    first = positions[:1] * 0 if model.no_embed_class else model.pos_embed[0, :1]
    return {
        "embeddings.cls_token": model.cls_token,
        "embeddings.position_embeddings": torch.cat([first, positions])[None],
        "embeddings.patch_embeddings.projection.weight": projection.weight,
        "embeddings.patch_embeddings.projection.bias": _bias(projection),
    }


def _mergeable(prompt: Prompt) -> Transformer:
    transformer, form = prompt.backbone.transformer, prompt.geometry.form
    if not (transformer and prompt.pooled and form in ("lora", "scale_shift")):
        raise InvalidInputError(
            "Only the forms `lora` and `scale_shift` with the mapping `head` can be merged into "
            f"weights, and this is {form} with {prompt.header.mapping}. Export it as ONNX."
        )
    model, block = transformer.model, transformer.model.blocks[0]
    absent = [model.norm_pre, model.patch_embed.norm, model.fc_norm, block.mlp.norm]
    absent += [block.attn.q_norm, block.attn.norm]
    if not (
        all(isinstance(part, nn.Identity) for part in absent)
        and model.global_pool == "token"
        and (model.reg_token is None or model.no_embed_class)
        and isinstance(block.norm1, nn.LayerNorm)
        and type(block.mlp) is Mlp
        and re.fullmatch(r"GELU\((approximate='none')?\)", repr(block.mlp.act))
        and transformer.linear_sizes[1][2] % transformer.width == 0
    ):
        raise InvalidInputError(
            f"Transformers has no classifier with the layers of {prompt.backbone.name} and this "
            "prompt's head. Export it as ONNX."
        )
    return transformer


def _bias(layer: Any) -> Tensor:
    bias: Tensor = layer.weight.new_zeros(len(layer.weight)) if layer.bias is None else layer.bias
    return bias


def head_tensors(prompt: Prompt, name: str, width: int = 0) -> dict[str, Tensor]:
    """The prompt's head as the layer `name`, cut or padded to `width` inputs if that is given."""
    weight, bias = map(prompt.get_parameter, ("weight", "bias"))
    padding = (width or weight.shape[1]) - weight.shape[1]
    return {f"{name}.weight": nn.functional.pad(weight, (0, padding)), f"{name}.bias": bias}
