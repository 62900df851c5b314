"""The provider's requests and replies."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, Field, StringConstraints

# No slash, because the Open Inference Protocol puts the name in a path.
TaskName = Annotated[
    str,
    StringConstraints(
        strip_whitespace=True, min_length=1, max_length=100, pattern=r"^[^/\x00-\x1f\x7f]+$"
    ),
]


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


class Publishing(BaseModel):
    task: TaskName = Field(examples=["land-use"])
    change_classes: bool = Field(
        default=False, description="Publish it even if its classes are not the task's."
    )
    activate: bool = Field(
        default=True, description="If false, it holds the name, and answers only once activated."
    )


class PromptVersion(BaseModel):
    id: str
    task: str = Field(examples=["land-use"])
    version: int = Field(examples=[2])
    active: bool = Field(description="Whether the task answers with this version.")
    staged: bool = Field(default=False, description="Whether it has never been activated.")
    backbone: str = Field(examples=["resnet18.tv_in1k"])
    classes: list[str] = Field(examples=[["Forest", "River"]])
    sha256: str
    size: int = Field(description="Of the file, in bytes.")
    created_at: datetime
    warning: str | None = Field(default=None, description="Why no audit can trace this file.")
