"""A classifier that its owner already has, as a prompt file that gives the same labels.

A PEFT adapter becomes the form `lora` on its base model. Any other becomes the form `model`.
"""

import json
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import timm
from torch import Tensor
from torch.nn import functional as F

from wvprompt.backbones import whole
from wvprompt.backbones.backbone import Backbone
from wvprompt.backbones.sources import converting
from wvprompt.backbones.sources.weights import loading, read_weights
from wvprompt.errors import InvalidInputError, TooLargeError, UnrecordedError
from wvprompt.files import size
from wvprompt.formats import backbone_folders as folders
from wvprompt.formats.architecture import Architecture, stored_name
from wvprompt.formats.backbone_names import is_transformer, patch_size, resolve
from wvprompt.formats.geometry import Geometry
from wvprompt.formats.prompt_file import MAX_BYTES, PromptFile
from wvprompt.formats.recipe import MAX_CANVAS
from wvprompt.prompting.importing import adapters
from wvprompt.prompting.importing.answers import Answers
from wvprompt.prompting.importing.reading import read, under
from wvprompt.prompting.prompt import make_file

_HEAD = re.compile(r"(fc|head|classifier)(\.\d+)?\.(weight|bias)")
_FIRST_LAYER = re.compile(r"(.*?)(layer1\.0\.conv1|patch_embed\.proj)\.weight")
# An export writes these anew. `_name_or_path` would also show a folder of the owner's machine.
_NOT_KEPT = re.compile(r".*label.*|_name_or_path|(torch_)?dtype|url|file|hf_hub_.*|test_.*")
_CROPS: dict[str, dict[str, Any]] = {"trim": {"crop": True}, "crop": {"crop": True, "crop_pct": 1}}


def read_model(
    path: Path, answers: Answers, named: Callable[[str], str] = folders.name_of
) -> PromptFile:
    """Convert a model or adapter. `named` resolves an adapter's base, and may refuse it."""
    if path.name in (folders.CONFIG, adapters.CONFIG, *folders.WEIGHTS, *adapters.WEIGHTS):
        is_saved = any(path.with_name(name).exists() for name in (folders.CONFIG, adapters.CONFIG))
        path = path.parent if is_saved else path
    processor = next(folders.processor_files(partial(folders.file_in, path)), None)
    with loading(path.name):
        if folders.file_in(path, adapters.CONFIG):
            file = _adapter(path, processor, answers, named)
        elif path.is_file():
            file = _whole(*_state_dict(path, answers), None, answers)
        else:
            file = _whole(*_saved(path, answers), processor, answers)
    return replace(file, untraceable="uncoded")


def _adapter(
    folder: Path, processor: Path | None, answers: Answers, named: Callable[[str], str]
) -> PromptFile:
    config = folders.read_json(folder / adapters.CONFIG)
    tensors = adapters.read_tensors(folder, config)
    if not (base := answers.backbone or config.get("base_model_name_or_path")):
        raise UnrecordedError({"base": "the model that it adapts: a name, or a folder"})
    try:
        model = Backbone.load(named(base))
    except InvalidInputError as error:
        raise InvalidInputError(
            f"The adapter's base cannot be used. {error} Give another copy of it as `base`. Or "
            f"{adapters.MERGE}"
        ) from error
    adapters.require_base(model)
    settings = dict(model.model.pretrained_cfg)
    if processor:
        side = settings["input_size"][-1]
        settings |= converting.preprocessing(processor, settings.get("model_type", "vit"), side)
    head, rest = _split_head(tensors)
    if not head and model.model.num_classes:  # The base's own classifier is kept.
        head = dict(model.model.head.named_buffers())
        answers = answers.with_recorded(list(settings.get("label_names") or ()))
    mapping = _classifier(head, answers)
    form = adapters.as_form(rest, config, model)
    sizing = _sizing(settings, answers, bool(processor) or model.colours_known)
    own_pooling = "model_type" not in settings
    sizing["older_names"] = any(re.search(r"attention\.attention\.|\.dense\.", n) for n in rest)
    geometry = Geometry(form="lora", rank=form["up"].shape[1], own_pooling=own_pooling, **sizing)
    # A ViT's classifier reads the class token alone, which is the first half of our features.
    unread = max(0, model.as_in(geometry).width - mapping["weight"].shape[1])
    mapping["weight"] = F.pad(mapping["weight"], (0, unread))
    return make_file(model, answers.classes, geometry, "head", form | mapping)


def _saved(folder: Path, answers: Answers) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The config and tensors of a folder that timm or Transformers saved."""
    find = partial(folders.file_in, folder)
    if not (found := find(folders.CONFIG)):
        raise InvalidInputError(
            f"{str(folder)!r} is not a folder with a model's {folders.CONFIG} or {adapters.CONFIG}"
            ". Save one with `save_pretrained` of PEFT or Transformers, or `save_for_hf` of timm. "
            "Or give the file of a timm model's state dict, with its name as `base`."
        )
    if answers.backbone:
        raise InvalidInputError("This folder holds a whole model, so leave out: base.")
    if not whole.is_supported(config := folders.read_config(found)):
        raise whole.unsupported(config)
    if not (weights := next(folders.weight_files(find), None)):
        raise InvalidInputError(f"{str(folder)!r} holds no {' or '.join(folders.WEIGHTS)}.")
    return config, read_weights(weights)


def _state_dict(path: Path, answers: Answers) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """A file of timm's tensors, with the config that `save_for_hf` would have put beside it."""
    tensors, classes = read(path)
    roots = [found[1] for name in tensors if (found := _FIRST_LAYER.fullmatch(name))]
    if not roots:
        raise InvalidInputError(
            f"{path.name} is not the state dict of a timm ResNet or ViT. Give the whole folder "
            "that PEFT or Transformers saved. A linear head alone is for `wvprompt import`."
        )
    # As in timm, a training script's moving average wins over its last weights.
    tensors = under(max(roots, key=lambda root: "ema" in root), tensors)
    if not answers.backbone or not timm.is_model(name := resolve(answers.backbone)):
        raise UnrecordedError({"base": "its name in timm, such as resnet18.a1_in1k"})
    settings = timm.get_pretrained_cfg(name, allow_unregistered=False)
    assert settings
    config = {"architecture": settings.architecture, "pretrained_cfg": settings.to_dict()}
    config["label_names"] = classes if isinstance(classes, list) else []
    if is_transformer(name) and "pos_embed" in tensors:
        side = math.isqrt(tensors["pos_embed"].shape[1]) * (patch_size(name) or 0)
        config["pretrained_cfg"]["input_size"] = (3, side, side)
        pooling = {"global_pool": "avg"} if "fc_norm.weight" in tensors else {}
        config["model_args"] = {"img_size": side} | pooling
    return config, tensors


def _whole(
    config: dict[str, Any], saved: Mapping[str, Tensor], processor: Path | None, answers: Answers
) -> PromptFile:
    if (length := 4 * sum(tensor.numel() for tensor in saved.values())) > MAX_BYTES - 2**20:
        raise TooLargeError(
            f"This model takes {size(length)} in float32, and a copy can take {size(MAX_BYTES)}. "
            "Protect a smaller one, or a LoRA adapter, whose base may be of any size."
        )
    if config.get("problem_type") in ("multi_label_classification", "regression"):
        raise InvalidInputError("Only a model that gives one class for an image can be protected.")
    answers = answers.with_recorded(converting.label_names(config))
    if is_timm := "architecture" in config:
        settings = dict(config.get("pretrained_cfg", config))
        side = (config.get("model_args") or {}).get("img_size")
        if side and settings.get("fixed_input_size"):  # An older timm left the stock size here.
            settings["input_size"] = [3, *(side if isinstance(side, list) else [side, side])]
        config = _kept(config) | {"pretrained_cfg": _kept(settings)}
    else:
        side = config.get("image_size", 224)
        settings = converting.preprocessing(processor, config["model_type"], side)
        config = _kept(config)
    head, rest = _split_head(saved)
    tensors = {stored_name(name): rest[name].float() for name in sorted(rest) if rest[name].ndim}
    shapes = tuple((name, tuple(tensor.shape)) for name, tensor in tensors.items())
    architecture = Architecture(config=json.dumps(config, sort_keys=True), shapes=shapes)
    kind = config.get("architecture") or config["model_type"]
    model = whole.WholeModel(f"own:{kind}", architecture)
    mapping = _classifier(head, answers)
    sizing = _sizing(settings, answers, is_timm or bool(processor))
    geometry = Geometry(form="model", architecture=architecture, **sizing)
    return make_file(model, answers.classes, geometry, "head", tensors | mapping)


def _kept(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if not _NOT_KEPT.fullmatch(key)}


def _split_head(tensors: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    head = {name: tensor for name, tensor in tensors.items() if _HEAD.fullmatch(name)}
    return head, {name: tensor for name, tensor in tensors.items() if name not in head}


def _classifier(head: Mapping[str, Tensor], answers: Answers) -> dict[str, Tensor]:
    """The head's weight and bias. Raises if its classes have no names yet."""
    weights = [tensor.float().cpu() for name, tensor in head.items() if name.endswith("weight")]
    if len(weights) != 1 or weights[0].ndim != 2 or len(weight := weights[0]) < 2:
        raise InvalidInputError(
            "The model needs a classifier of one linear layer, with two classes or more. PEFT "
            "saves it only if it is among the `modules_to_save`."
        )
    if questions := answers.about_classes(len(weight)):
        raise UnrecordedError(questions)
    biases = [tensor.float().cpu() for name, tensor in head.items() if name.endswith("bias")]
    return {"weight": weight, "bias": biases[0] if biases else weight.new_zeros(len(weight))}


def _sizing(settings: Mapping[str, Any], answers: Answers, knows_colours: bool) -> dict[str, Any]:
    """From a `pretrained_cfg`, the geometry's settings that prepare an image in the same way."""
    *_, height, width = settings.get("input_size", (224, 224))
    if not answers.canvas and (height != width or height > MAX_CANVAS):
        question = f"the side of its square images. {height} by {width} cannot be used"
        raise UnrecordedError({"canvas": question})
    share, mode = settings.get("crop_pct") or 0.875, settings.get("crop_mode", "center")
    how = settings.get("interpolation", "bicubic")
    if answers.fit:
        fit = _CROPS.get(answers.fit, {"fit": answers.fit})
    elif (mode == "center" or (mode, share) == ("squash", 1)) and how in ("bilinear", "bicubic"):
        fit = {"crop": True, "crop_pct": share} if mode == "center" else {}
    else:
        raise UnrecordedError({"fit": "squash, crop or trim, as its own resizing cannot be used"})
    colours = answers.colours(knows_colours)["colours"] or (settings["mean"], settings["std"])
    facts = {"canvas": answers.canvas or height, "colours": colours, "bicubic": how == "bicubic"}
    return facts | fit | {"frame": 1}
