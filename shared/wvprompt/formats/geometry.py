"""Where a prompt's pixels lie, and how an image is fitted under them."""

from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, model_validator

Form = Literal["frame", "inset", "fixed_patch", "random_patch"]


class Geometry(BaseModel):
    """
    frame: a border, added on top of an image that fills the canvas.
    inset: the same border, around an image that is shrunk to fit inside it.
    fixed_patch: a square in the upper left corner. random_patch: that square, anywhere.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    form: Form = "frame"
    canvas: int = Field(default=224, ge=32, le=512)
    frame: int = Field(default=30, ge=1, description="The border's width, or the patch's side")
    crop: bool = Field(
        default=False, description="Cut out the centre, as Resize(256) then 224 does"
    )

    @model_validator(mode="after")
    def _fits(self) -> Self:
        room = {"frame": (self.canvas + 1) // 2, "inset": (self.canvas - 8) // 2}
        widest = room.get(self.form, self.canvas)
        if self.frame > widest:
            raise ValueError(f"on a canvas of {self.canvas}, frame can be at most {widest}")
        return self

    @property
    def image_side(self) -> int:
        return self.canvas - 2 * self.frame if self.form == "inset" else self.canvas

    @property
    def size(self) -> int:
        """How many places on the canvas the prompt covers. Each has three parameters."""
        if self.form.endswith("patch"):
            return self.frame**2
        return self.canvas**2 - max(0, self.canvas - 2 * self.frame) ** 2

    def blocks(self) -> NDArray[np.int8]:
        """[canvas, canvas]: 1 to 4 for top, bottom, left and right, and 0 off the prompt."""
        blocks = np.zeros((self.canvas, self.canvas), np.int8)
        width = self.frame
        if self.form.endswith("patch"):
            blocks[:width, :width] = 1
        else:
            blocks[:, :width], blocks[:, -width:] = 3, 4
            blocks[:width], blocks[-width:] = 1, 2
        return blocks

    def places(self) -> NDArray[np.intp]:
        """The flat canvas position of each row of a prompt's pixels, in reading order."""
        return np.flatnonzero(self.blocks())

    def prepare(self, data: bytes) -> NDArray[np.uint8]:
        """An image file's bytes as the square that this prompt expects."""
        from wvprompt import images  # Making a licensed copy should not wait for the codecs.

        side = self.image_side
        return images.fit(images.decode(data, side=side), side, crop=self.crop)
