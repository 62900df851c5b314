"""Short names for backbones. Any other timm classifier goes by its timm name."""

import re

from wvprompt.errors import InvalidInputError

DEFAULT = "resnet18.tv_in1k"
SHORT_NAMES = {
    "rn18": DEFAULT,
    "rn50": "resnet50.tv_in1k",
    "bit-m": "resnetv2_50x1_bit.goog_in21k",
    "instagram": "resnext101_32x8d.fb_wsl_ig1b_ft_in1k",
}


def resolve(name: str) -> str:
    name = SHORT_NAMES.get(name.lower(), name)
    # timm would also take a hub repository or a folder, which a prompt file must never choose.
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise InvalidInputError(
            f"{name!r} is not a backbone. Give a timm name, or one of {', '.join(SHORT_NAMES)}."
        )
    return name
