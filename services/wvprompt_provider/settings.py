"""The provider's own settings."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field

from wvprompt.formats.backbone_folders import names_of
from wvprompt.formats.backbone_names import ALLOWED
from wvprompt.server.settings import CommaList, ServiceSettings

RuntimeName = Literal["auto", "torch", "openvino", "int8"]


def storage_key(prompt_id: str) -> str:
    return f"prompts/{prompt_id}"


class Settings(ServiceSettings):
    service = "provider"
    has_tasks = True
    migrations = Path(__file__).with_name("migrations")
    stored_files: ClassVar = {"prompts": lambda row: storage_key(row["id"])}

    # The only backbones that a prompt may make this provider download and load: names or folders.
    backbones: Annotated[CommaList, AfterValidator(names_of)] = ALLOWED
    # How backbones are run. Every choice gives the same labels. See `runtimes`.
    runtime: RuntimeName = "auto"
    # Memory for loaded prompts. The least recently used are dropped, and read again when needed.
    prompt_cache_mb: int = Field(4096, ge=1)
    # Whether a new task is private, if its upload does not say.
    private_by_default: bool = False

    # With this much work waiting, accounts that hold at least an equal share of it get 503.
    max_waiting_images: int = Field(256, ge=1)
    max_waiting_mb: int = Field(512, ge=1)
    # Images wait their turn so that no more than this is being decoded at once.
    max_decoding_megapixels: int = Field(64, ge=1)
