"""A model that Transformers or timm saved in a folder of this machine. It needs no network."""

import timm
from torch import nn

from wvprompt.backbones.backbone import Backbone, Facts
from wvprompt.backbones.sources.converting import converted
from wvprompt.backbones.sources.timm import facts_of
from wvprompt.backbones.sources.weights import check_safetensors, loading
from wvprompt.formats.backbone_folders import files_of, read_config
from wvprompt.formats.backbone_names import LOCAL


class FolderBackbone(Backbone):
    @staticmethod
    def knows(name: str) -> bool:
        return bool(LOCAL.fullmatch(name))

    @staticmethod
    def pretrained(name: str) -> tuple[nn.Module, Facts]:
        saved = files_of(name)
        if "architecture" not in read_config(saved.config):
            return converted(name, saved)
        with loading(name):
            for path in saved.weights:
                if path.suffix == ".safetensors":
                    check_safetensors(path)
            model = timm.create_model(f"local-dir:{saved.config.parent}", pretrained=True)
        return model, facts_of(model, name)


SOURCE = FolderBackbone
