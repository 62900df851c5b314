"""The files that timm and Transformers keep beside a model's weights."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import safetensors.numpy
from PIL import Image

from wvprompt.errors import InvalidInputError
from wvprompt.formats.backbone_folders import CONFIG, LICENSED, WEIGHTS
from wvprompt.formats.container import Tensors
from wvprompt.formats.geometry import Colours, Geometry
from wvprompt.formats.prompt_file import PromptFile

Files = dict[str, bytes]


def as_json(value: object) -> bytes:
    return json.dumps(value, indent=2).encode()


def as_safetensors(file: PromptFile, tensors: Tensors) -> bytes:
    contiguous = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    data = safetensors.numpy.save(contiguous, {"format": "pt"} | _licence_note(file))
    # safetensors orders the two keys at random, and one copy should always give the same bytes.
    licensed, kind = f'"{LICENSED}":"true"', '"format":"pt"'
    return data.replace(f"{licensed},{kind}".encode(), f"{kind},{licensed}".encode(), 1)


def model_files(file: PromptFile, config: Mapping[str, Any], tensors: Tensors) -> Files:
    noted = {**config, **_licence_note(file)}
    return {CONFIG: as_json(noted), WEIGHTS[0]: as_safetensors(file, tensors)}


def _licence_note(file: PromptFile) -> dict[str, str]:
    """Metadata that flags an export as a licensed copy, so that no new prompt is built on it."""
    return {} if file.untraceable else {LICENSED: "true"}


def labels(classes: Sequence[str]) -> dict[str, Any]:
    """The class names, as a config of Transformers holds them."""
    numbered = dict(enumerate(classes))
    return {"id2label": numbered, "label2id": {name: index for index, name in numbered.items()}}


def timm_preprocessing(geometry: Geometry, usual_colours: Colours) -> dict[str, Any]:
    """Those settings of a `pretrained_cfg` that prepare an image as the prompt does.

    `usual_colours` apply where the geometry has none of its own.
    """
    if geometry.fit == "pad":
        raise InvalidInputError(
            "This prompt pads its images with grey, which timm and Transformers cannot be told to "
            "do. Export it as ONNX, which prepares its own images."
        )
    mean, std = geometry.normalisation or usual_colours
    return {
        "input_size": [3, geometry.canvas, geometry.canvas],
        "interpolation": "bicubic" if geometry.bicubic else "bilinear",
        # Rounded down, since the libraries divide by it and then round the size down.
        "crop_pct": math.floor(1e4 * geometry.canvas / geometry.resized_side) / 1e4,
        "crop_mode": "center" if geometry.crop or geometry.fit == "crop" else "squash",
        "mean": mean,
        "std": std,
    }


def image_processor(geometry: Geometry, usual_colours: Colours, model_type: str) -> Files:
    """The settings of a Transformers image processor that prepares an image as the prompt does."""
    settings, side = timm_preprocessing(geometry, usual_colours), geometry.canvas
    square = {"height": side, "width": side}
    sizing: dict[str, Any]
    if settings["crop_mode"] == "squash":
        kind, sizing = "ViT", {"size": square}
    elif model_type == "resnet" and side < 384:  # From 384 on, ConvNext does not crop.
        kind, sizing = "ConvNext", {"size": {"shortest_edge": side}}
        sizing["crop_pct"] = settings["crop_pct"]
    else:
        kind, sizing = "Bit", {"size": {"shortest_edge": geometry.resized_side}}
        sizing["crop_size"] = square
    processor = {
        "image_processor_type": f"{kind}ImageProcessor",
        **sizing,
        "do_center_crop": kind == "Bit",
        "resample": Image.Resampling[settings["interpolation"].upper()].value,
        "image_mean": settings["mean"],
        "image_std": settings["std"],
    }
    return {"preprocessor_config.json": as_json(processor)}
