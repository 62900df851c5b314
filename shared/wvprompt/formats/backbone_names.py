"""Parses backbone names. Nothing here reads a disk or a network, or needs torch.

A name is a short one, timm's, Hugging Face's `owner/model`, or a folder's `local:NAME@FINGERPRINT`.
None is a path, so a prompt file or a request never chooses what is read from this machine.
"""

import re

from wvprompt.errors import InvalidInputError

DEFAULT = "resnet18.tv_in1k"
DEFAULT_TRANSFORMER = "vit_small_patch14_dinov2.lvd142m"
SHORT_NAMES = {
    "dinov2": DEFAULT_TRANSFORMER,
    "rn18": DEFAULT,
    "rn50": "resnet50.tv_in1k",
    "bit-m": "resnetv2_50x1_bit.goog_in21k",
    "instagram": "resnext101_32x8d.fb_wsl_ig1b_ft_in1k",
}
# What a service allows unless its operator says otherwise. Most adapters are made for the last two.
ALLOWED = (*SHORT_NAMES, "facebook/dinov2-small", "google/vit-base-patch16-224")

_WORD = r"\w[\w.-]*"
HUB = re.compile(f"{_WORD}/{_WORD}", re.ASCII)
LOCAL = re.compile(
    r"local:(?P<folder>[\w.-]+)@(p(?P<patch>[1-9]\d{0,2})-)?(?P<fingerprint>[0-9a-f]{12})", re.ASCII
)
# The architecture of a model that its owner brought. Its weights are in the prompt file itself.
OWN = re.compile(f"own:{_WORD}", re.ASCII)
# The timm architectures that are a plain VisionTransformer with standard blocks.
_TIMM_PATCH = re.compile(
    r"(?:(?:vit|deit3?|beit3)_(?!dlittle|[dp]+wee)[a-z0-9]+|eva_large)_patch(\d{1,2})_"
    r"(?!rope|dinov3|lingbot|sapiens|18x2|rpn|xp)"
)
_TIMM_PATCH_16 = re.compile(r"(flexivit_[a-z]+|test_vit\d?)(\.|$)")
# As in vit-base-patch16-224, dino-vits8 and CLIP-ViT-B-32.
_HUB_PATCH = re.compile(r"(?:patch|vit-?(?:[sblhg]|bigg)-?)([1-9]\d?)(?!\d)", re.IGNORECASE)


def resolve(name: str) -> str:
    name = SHORT_NAMES.get(name.lower(), name).removeprefix("timm/")
    if re.fullmatch(_WORD, name, re.ASCII) or any(
        kind.fullmatch(name) for kind in (HUB, LOCAL, OWN)
    ):
        return name
    raise InvalidInputError(
        f"{name!r} is not a backbone. Give a timm name, Hugging Face's `owner/model`, or one of "
        f"{', '.join(SHORT_NAMES)}."
    )


def is_transformer(name: str) -> bool:
    """Whether the backbone loads as timm's plain VisionTransformer, which the deep forms need."""
    return bool(HUB.fullmatch(resolve(name))) or patch_size(name) is not None


def patch_size(name: str) -> int | None:
    """The patch size that a name implies. None if it is no transformer, or the name omits it."""
    name = resolve(name)
    if local := LOCAL.fullmatch(name):
        return int(local["patch"]) if local["patch"] else None
    if HUB.fullmatch(name):
        if told := _HUB_PATCH.search(name):
            return int(told[1])
        return 14 if "dinov2" in name.lower() else None
    if told := _TIMM_PATCH.match(name):
        return int(told[1])
    return 16 if _TIMM_PATCH_16.match(name) else None
