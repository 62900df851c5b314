"""Options that settle how an ambiguous dataset is read. They are stored for reopening it."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

Layout = Literal[
    "class", "split/class", "class/split", "any/class", "class+split", "file-name", "table"
]
LAYOUTS: dict[Layout, str] = {
    "class": "The top folders are classes",
    "split/class": "The top folders are splits, and hold classes",
    "class/split": "The top folders are classes, and hold splits",
    "any/class": "Each image's own folder is its class",
    "class+split": "Class folders lie beside a split's folder",
    "file-name": "Each file's name is its class and a number",
    "table": "Only tables give labels",
}
Column = Annotated[str, StringConstraints(min_length=1, max_length=200, pattern=r"^[^\x00]+$")]


class DatasetOptions(BaseModel):
    """A column is named by its heading, or by its number from 1."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    layout: Layout | None = Field(default=None, description="What gives the labels.")
    label_column: Column | None = Field(default=None, description="A table's column of labels.")
    file_column: Column | None = Field(default=None, description="A table's column of images.")
