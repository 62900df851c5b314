from pathlib import Path
from typing import ClassVar

from pydantic import Field

from wvprompt.formats.backbone_names import SHORT_NAMES
from wvprompt.server.settings import CommaList, ServiceSettings


class Settings(ServiceSettings):
    service = "developer"
    migrations = Path(__file__).with_name("migrations")
    stored_files: ClassVar = {
        "datasets": lambda row: None if row["named"] else f"datasets/{row['id']}/archive",
        "prompts": lambda row: row["file_key"],
    }

    # The backbones that jobs may load, by short or timm name.
    backbones: CommaList = tuple(SHORT_NAMES)
    max_upload_bytes: int = Field(4 * 2**30, ge=1)
    # A job fills its device. For another device, start another worker.
    job_slots: int = Field(1, ge=0, le=1)
