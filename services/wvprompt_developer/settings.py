from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field

from wvprompt.errors import InvalidInputError
from wvprompt.formats.backbone_folders import names_of
from wvprompt.formats.backbone_names import ALLOWED, OWN, resolve
from wvprompt.server.settings import CommaList, ServiceSettings


class Settings(ServiceSettings):
    service = "developer"
    migrations = Path(__file__).with_name("migrations")
    stored_files: ClassVar = {
        "datasets": lambda row: None if row["named"] else f"datasets/{row['id']}/archive",
        "prompts": lambda row: row["file_key"],
        "receipts": lambda row: row.get("copy_key"),  # An older backup has no such column.
    }

    # The only backbones that jobs may load: names or folders.
    backbones: Annotated[CommaList, AfterValidator(names_of)] = ALLOWED
    max_upload_bytes: int = Field(4 * 2**30, ge=1)
    # At most 1, since a job uses its whole device. For another device, start another worker.
    job_slots: int = Field(1, ge=0, le=1)
    # How long a job trains before it lets another account's go first.
    turn_seconds: float = Field(60, ge=0)
    # How long a verifier or provider may take to answer a GET. Other calls get four times as long.
    connection_seconds: float = Field(15, gt=0)

    def check_backbone(self, backbone: str) -> None:
        """Refuse a backbone that is not on the operator's list. A whole model brings its own."""
        if not OWN.fullmatch(backbone) and resolve(backbone) not in map(resolve, self.backbones):
            raise InvalidInputError(
                f"This service does not allow the backbone {backbone!r}. It allows "
                f"{', '.join(self.backbones)}, and its operator can add to WVPROMPT_BACKBONES."
            )
