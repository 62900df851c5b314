"""Template filters that show the API's identifiers and p-values in readable form."""

from wvprompt.evidence import rounded_up
from wvprompt.formats.backbone_names import LOCAL, SHORT_NAMES
from wvprompt_developer.jobs import KIND_NAMES

_BACKBONES = {
    SHORT_NAMES["dinov2"]: "DINOv2 ViT-S/14",
    SHORT_NAMES["rn18"]: "ResNet-18",
    SHORT_NAMES["rn50"]: "ResNet-50",
    SHORT_NAMES["bit-m"]: "BiT-M",
    SHORT_NAMES["instagram"]: "Instagram ResNeXt-101",
}


def backbone_title(name: str) -> str:
    if local := LOCAL.fullmatch(name):
        return local["folder"]
    return _BACKBONES.get(SHORT_NAMES.get(name, name), name.removeprefix("own:"))


FILTERS = {"backbone": backbone_title, "job_kind": KIND_NAMES.__getitem__, "rounded_up": rounded_up}
