"""Exports a copy of the form `model` in its original library's files, without importing torch."""

import numpy as np

from wvprompt.formats.architecture import Architecture, library_name
from wvprompt.formats.geometry import IMAGENET_COLOURS
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.prompting.exporting import saving


def whole_files(file: PromptFile, architecture: Architecture) -> saving.Files:
    config, classes, geometry = architecture.settings, file.header.classes, file.header.geometry
    tensors = {library_name(name): file.tensors[name] for name in file.form.shapes()}
    for name in [name for name in tensors if name.endswith(".running_var")]:
        tensors[name.replace("running_var", "num_batches_tracked")] = np.array(0, np.int64)
    is_vit, processor = "pos_embed" in tensors, saving.Files()
    if "architecture" in config:
        head, before = "head" if is_vit else "fc", config.get("pretrained_cfg") or {}
        counted = {"num_classes": len(classes)}
        settings = before | saving.timm_preprocessing(geometry, IMAGENET_COLOURS) | counted
        arguments = (config.get("model_args") or {}) | counted
        if settings["input_size"] != before.get("input_size"):
            settings["pool_size"] = None
            if is_vit:  # timm then resizes its position embeddings as we do.
                arguments["dynamic_img_size"] = True
        config |= counted | {"label_names": classes, "model_args": arguments}
        config["pretrained_cfg"] = settings | {"custom_load": False}
    else:
        kind = str(config.get("model_type"))
        head = "classifier.1" if kind == "resnet" else "classifier"
        config |= saving.labels(classes)
        processor = saving.image_processor(geometry, IMAGENET_COLOURS, kind)
    tensors |= {f"{head}.{part}": file.tensors[part] for part in ("weight", "bias")}
    return saving.model_files(file, config, tensors) | processor
