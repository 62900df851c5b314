"""Any pretrained model of timm, with or without a classifier."""

from typing import Any

import timm
from huggingface_hub.utils import httpx
from timm.models import get_pretrained_cfg
from torch import nn

from wvprompt.backbones.backbone import Backbone, Facts
from wvprompt.errors import InvalidInputError, UnavailableError

# An unusable proxy raises ValueError, and a client that huggingface_hub closed raises RuntimeError.
DOWNLOAD_ERRORS = (OSError, ValueError, RuntimeError, httpx.HTTPError)


class TimmBackbone(Backbone):
    @staticmethod
    def knows(name: str) -> bool:
        return timm.is_model(name)

    @staticmethod
    def pretrained(name: str) -> tuple[nn.Module, Facts]:
        _require_weights(name)
        try:
            model: Any = timm.create_model(name, pretrained=True)
        except DOWNLOAD_ERRORS as error:
            raise not_downloaded(name, error) from error
        config = model.pretrained_cfg
        # Keep the tag, because a bare name's default weights may change with timm's version.
        tagged = ".".join(filter(None, (config["architecture"], config.get("tag"))))
        return model, facts_of(model, tagged)


def _require_weights(name: str) -> None:
    """Ask timm's own registry, so that a failed download is never taken for a wrong name."""
    try:
        config = get_pretrained_cfg(name)
    except RuntimeError as error:
        raise InvalidInputError(f"timm has no pretrained model {name!r}: {error}") from error
    if not (config and config.has_weights):
        raise InvalidInputError(f"timm has no pretrained model {name!r}, only its architecture.")


def facts_of(model: Any, name: str) -> Facts:
    config = model.pretrained_cfg
    if (channels := config["input_size"][0]) != 3:
        raise InvalidInputError(f"{name} takes images of {channels} channels, and ours have 3.")
    return Facts(
        name=name,
        classes=model.num_classes,
        mean=config["mean"],
        std=config["std"],
        only_canvas=config["input_size"][-1] if config.get("fixed_input_size") else None,
    )


def not_downloaded(name: str, error: Exception) -> UnavailableError:
    return UnavailableError(f"The weights of {name} did not download: {error}")


SOURCE = TimmBackbone
