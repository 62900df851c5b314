"""The developer service's requests and replies about datasets."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from wvprompt.schemas.common import Request


class NamedDatasetRequest(Request):
    name: Literal["digits", "cifar10", "svhn", "eurosat"] = Field(examples=["digits"])


class DatasetClass(BaseModel):
    name: str = Field(examples=["Forest"])
    train: int
    val: int
    test: int
    samples: list[int] = Field(description="Numbers for `/datasets/{id}/samples/{number}`.")


class BrokenImage(BaseModel):
    path: str = Field(examples=["Forest/17.jpg"])
    reason: str = Field(examples=["The image is empty."])


class DatasetContents(BaseModel):
    images: int = Field(description="How many can be used.")
    classes: list[DatasetClass]
    broken: int = Field(description="A job refuses these, unless it has `skip_broken`.")
    broken_images: list[BrokenImage] = Field(description="The first 1,000.")
    warnings: list[str]


class DatasetInfo(DatasetContents):
    id: str
    name: str = Field(examples=["eurosat-train"])
    created_at: datetime
