"""What a prompt of the form `model` records of the model whose weights it holds."""

import json
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

# torch allows no dot in a parameter's name, so a slash stands for each of the library's dots.
TensorName = Annotated[str, Field(pattern=r"^\w+(/\w+)*$", max_length=200)]
Shape = Annotated[tuple[Annotated[int, Field(ge=1, le=2**20)], ...], Field(max_length=4)]


class Architecture(BaseModel):
    """All that is needed to run the weights, and to save them again as their library did."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    config: str = Field(max_length=20_000, description="Its config.json, without the classes")
    shapes: tuple[tuple[TensorName, Shape], ...] = Field(
        min_length=1,
        max_length=2000,
        description="The name and shape of each tensor of floats, except the classifier's",
    )

    @field_validator("config")
    @classmethod
    def _is_an_object(cls, config: str) -> str:
        try:
            if isinstance(json.loads(config), dict):
                return config
        except RecursionError:
            pass
        raise ValueError("must be a JSON object")

    @property
    def settings(self) -> dict[str, Any]:
        return dict(json.loads(self.config))


def stored_name(name: str) -> str:
    return name.replace(".", "/")


def library_name(name: str) -> str:
    return name.replace("/", ".")
