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


class PromptVersion(BaseModel):
    id: str
    task: str = Field(examples=["land-use"])
    version: int = Field(examples=[2])
    active: bool = Field(description="Whether the task answers with this version.")
    backbone: str = Field(examples=["resnet18.tv_in1k"])
    classes: list[str] = Field(examples=[["Forest", "River"]])
    sha256: str
    size: int = Field(description="Of the file, in bytes.")
    created_at: datetime
