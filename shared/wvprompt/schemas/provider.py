"""The provider's requests and replies."""

from datetime import date, datetime
from typing import Self

from pydantic import BaseModel, Field, model_validator

from wvprompt.errors import InvalidInputError
from wvprompt.schemas.common import Name, Request
from wvprompt.schemas.common import TaskName as TaskName

MAX_IMAGES = 256


class ClassifyQuery(Request):
    task: TaskName = Field(examples=["land-use"])


class EncodedImages(Request):
    """Send either field, but not both. An image is a file in base64, bare or as a data URI."""

    image: str | None = Field(default=None, description="One image. The reply has `label`.")
    images: list[str] | None = Field(default=None, description="The reply then has `labels`.")


class Label(BaseModel):
    label: str = Field(examples=["Forest"])


class Labels(BaseModel):
    labels: list[str] = Field(examples=[["Forest", "River"]])


class Task(BaseModel):
    name: str = Field(examples=["land-use"])
    version: int = Field(description="The version that answers now.", examples=[2])
    backbone: str = Field(examples=["resnet18.tv_in1k"])
    classes: list[str] = Field(examples=[["Forest", "River"]])
    yours: bool = Field(default=False, description="Whether it belongs to the account that asks.")
    private: bool = Field(default=False, description="Whether only chosen accounts can see it.")


class Sharing(Request):
    """Who may see and use a task, beside its owner."""

    private: bool = Field(default=True, description="If false, every account may use the task.")
    accounts: list[Name] = Field(
        default=[],
        max_length=1000,
        description="The accounts that may use a private task.",
        examples=[["acme"]],
    )

    @model_validator(mode="after")
    def _open_task_names_nobody(self) -> Self:
        if self.accounts and not self.private:
            raise ValueError("a task that is open to every account names no accounts")
        return self


class Publishing(Request):
    task: TaskName = Field(examples=["land-use"])
    change_classes: bool = Field(
        default=False, description="Publish it even if its classes are not the task's."
    )
    activate: bool = Field(
        default=True, description="If false, the version is stored, and not served until activated."
    )
    private: bool | None = Field(
        default=None,
        description="Hide the task from other accounts, or open it to all. By default it stays "
        "as it is, and a new one is as the operator has chosen.",
    )


class PublishingCheck(Request):
    """Describes a prompt file before it is made, to ask whether it would be accepted."""

    task: TaskName = Field(examples=["land-use"])
    backbone: Name = Field(examples=["resnet18.tv_in1k"])
    backbone_digest: Name = Field(description="The digest that the prompt file's header records.")
    classes: list[str] = Field(examples=[["Forest", "River"]])
    change_classes: bool = False
    sharing: Sharing | None = None


class PromptVersion(BaseModel):
    id: str
    task: str = Field(examples=["land-use"])
    version: int = Field(examples=[2])
    active: bool = Field(description="Whether the task answers with this version.")
    staged: bool = Field(default=False, description="Whether it has never been activated.")
    backbone: str = Field(examples=["resnet18.tv_in1k"])
    classes: list[str] = Field(examples=[["Forest", "River"]])
    sha256: str
    size: int = Field(description="The size of the prompt file, in bytes.")
    created_at: datetime
    warning: str | None = Field(default=None, description="Why no audit can trace this file.")


class UsageQuery(Request):
    since: date | None = Field(default=None, description="The first day, in UTC.")
    until: date | None = Field(default=None, description="The last day, which is included.")
    task: TaskName | None = None
    daily: bool = Field(default=True, description="If false, the days are added up.")

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        """Refuse a reversed range of days, whose empty result would look like no usage."""
        if self.since and self.until and self.since > self.until:
            raise InvalidInputError(
                f"The first day, {self.since}, is after the last, {self.until}."
            )
        return self


class Usage(BaseModel):
    """One key's use of one task. A refused request is not counted."""

    day: date | None = Field(description="The day, in UTC. Null if the days are added up.")
    task: str = Field(examples=["land-use"])
    account: str = Field(description="The account that has the key.", examples=["acme"])
    key_id: str
    key_note: str | None = Field(description="Null for another account's key.")
    requests: int = Field(examples=[12])
    images: int = Field(examples=[340])
