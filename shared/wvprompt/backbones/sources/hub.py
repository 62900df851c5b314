"""The DINOv2, ViT and CLIP models of Hugging Face, by name."""

from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import (
    HFValidationError,
    LocalEntryNotFoundError,
    RemoteEntryNotFoundError,
    RepositoryNotFoundError,
)
from torch import nn

from wvprompt.backbones.backbone import Backbone, Facts
from wvprompt.backbones.sources.converting import converted
from wvprompt.backbones.sources.timm import DOWNLOAD_ERRORS, not_downloaded
from wvprompt.errors import InvalidInputError
from wvprompt.formats import backbone_folders as folders
from wvprompt.formats.backbone_names import HUB

T = TypeVar("T")


class HubBackbone(Backbone):
    @staticmethod
    def knows(name: str) -> bool:
        return bool(HUB.fullmatch(name))

    @staticmethod
    def pretrained(name: str) -> tuple[nn.Module, Facts]:
        unreachable: list[Exception] = []

        def find(file: str) -> Path | None:
            try:
                return Path(hf_hub_download(name, file))
            except LocalEntryNotFoundError as error:
                # The hub is unreachable, but an alternative file may be in the cache.
                unreachable.append(error)
            except RemoteEntryNotFoundError:
                pass
            return None

        def first(files: Iterable[T | None], what: str) -> T:
            """Return the first file found. Report it missing only if the hub could be reached."""
            unreachable.clear()
            for file in filter(None, files):
                return file
            raise unreachable[0] if unreachable else _no_model(name, f"it has no {what}.")

        try:
            config = first(map(find, [folders.CONFIG]), folders.CONFIG)
            folders.vision_config(folders.read_config(config))  # Refuse before a large download.
            processor = first(folders.processor_files(find), "image processor")
            weights = first(folders.weight_files(find), "weights")
        except (RepositoryNotFoundError, HFValidationError) as error:
            raise _no_model(name, error) from error
        except DOWNLOAD_ERRORS as error:
            raise not_downloaded(name, error) from error
        return converted(name, folders.Saved(config, weights, processor))


def _no_model(name: str, cause: object) -> InvalidInputError:
    return InvalidInputError(
        f"{name} is no folder here, and no model of Hugging Face that you can read: {cause}"
    )


SOURCE = HubBackbone
