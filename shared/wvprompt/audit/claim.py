"""What an owner fixes with the verifier before any licence is drawn."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from wvprompt.audit.trigger import Trigger


class _Part(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", ser_json_bytes="base64", val_json_bytes="base64"
    )


class CleanImage(_Part):
    """An ordinary image of the task. Classes are indices into `Claim.classes`."""

    png: bytes
    label: int = Field(ge=0)
    # The owner's own answer to this image with the trigger on it. The images that have one are
    # the pool of triggered samples, and none of them is of the target class.
    triggered_answer: int | None = Field(default=None, ge=0)


class Probe(_Part):
    """Reads one bit: a copy answers `plus` where its sign is +1, and `minus` where it is -1."""

    png: bytes
    plus: int = Field(ge=0)
    minus: int = Field(ge=0)


class Claim(_Part):
    """All images are square RGB PNGs of one size."""

    version: Literal[1] = 1
    classes: list[str]
    clean: list[CleanImage]
    trigger: Trigger | None = None
    probes: list[Probe] = []
    licence_cap: int = Field(default=1024, ge=1)
