"""A prompt's form and size, and how an image is fitted to it."""

from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from wvprompt.forms import forms
from wvprompt.forms.base import Form


def _known(name: str) -> str:
    if name not in forms():
        raise ValueError(f"must be one of {', '.join(forms())}")
    return name


FormName = Annotated[str, AfterValidator(_known), Field(json_schema_extra={"enum": [*forms()]})]


class Geometry(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    form: FormName = "frame"
    canvas: int = Field(default=224, ge=32, le=512)
    frame: int = Field(default=30, ge=1, description="The border's width, or the patch's side")
    crop: bool = Field(
        default=False, description="Cut out the centre, as Resize(256) then 224 does"
    )

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.frame > (widest := self.make_form().widest):
            raise ValueError(f"on a canvas of {self.canvas}, frame can be at most {widest}")
        return self

    def make_form(self) -> Form:
        return forms()[self.form](self.canvas, self.frame)

    @property
    def image_side(self) -> int:
        return self.make_form().image_side

    @property
    def parameters(self) -> int:
        """How many parameters the form has."""
        return sum(int(np.prod(shape)) for shape in self.make_form().shapes().values())

    def prepare(self, data: bytes) -> NDArray[np.uint8]:
        """An image file's bytes as the square that this prompt expects."""
        from wvprompt import images  # Making a licensed copy should not wait for the codecs.

        side = self.image_side
        return images.fit(images.decode(data, side=side), side, crop=self.crop)
