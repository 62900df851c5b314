"""A prompt's form and size, and how an image is fitted to it."""

import math
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from wvprompt.formats.architecture import Architecture
from wvprompt.forms import forms
from wvprompt.forms.base import Form


def _known(name: str) -> str:
    if name not in forms():
        raise ValueError(f"must be one of {', '.join(forms())}")
    return name


FormName = Annotated[str, AfterValidator(_known), Field(json_schema_extra={"enum": [*forms()]})]

Fit = Literal["squash", "crop", "pad"]

_Mean = Annotated[float, Field(ge=-1e3, le=1e3)]
_Deviation = Annotated[float, Field(ge=1e-3, le=1e3)]
# What is subtracted from red, green and blue in 0..1, and what they are then divided by.
Colours = tuple[tuple[_Mean, _Mean, _Mean], tuple[_Deviation, _Deviation, _Deviation]]
IMAGENET_COLOURS = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def _newer(default: Any, description: str, **limits: Any) -> Any:
    """Make a field that is not written at its default, so that older prompts keep their bytes."""
    return Field(
        default, description=description, exclude_if=lambda value: value == default, **limits
    )


class Geometry(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    form: FormName = "frame"
    canvas: int = Field(default=224, ge=32, le=512)
    frame: int = Field(default=30, ge=1, description="The border's width, or the patch's side")
    crop: bool = Field(
        default=False, description="Cut out the centre, as Resize(256) then 224 does"
    )
    fit: Fit = _newer("squash", "How an image that is not square becomes so")
    crop_pct: float = _newer(0, "The share of the side that `crop` keeps. 0: 224/256", ge=0, le=1)
    bicubic: bool = _newer(False, "Resize with the bicubic filter, and not the bilinear one")
    imagenet_colours: bool = _newer(False, "Normalise as for ImageNet, whatever the backbone does")
    colours: Colours | None = _newer(None, "Normalise with this mean and deviation instead")
    own_pooling: bool = _newer(False, "A head reads what a transformer's own classifier reads")
    layers: int = _newer(0, "How many of a transformer's blocks a deep form enters", ge=0, le=256)
    width: int = _newer(0, "The length of a deep form's vectors", ge=0, le=2**17)
    tokens: int = _newer(0, "How many tokens join each layer", ge=0, le=256)
    rank: int = _newer(0, "Of the two matrices of the form `lora`", ge=0, le=1024)
    inputs: int = _newer(0, "How many values a block's linear layers read", ge=0, le=2**17)
    blocks: int = _newer(0, "How many of a transformer's blocks are run. 0: all", ge=0, le=256)
    older_names: bool = _newer(False, "An adapter came with an older Transformers' module names")
    architecture: Architecture | None = _newer(None, "Of the form `model`")

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.architecture and self.form != "model":
            raise ValueError(f"the form {self.form} has no architecture")
        if 0 < self.crop_pct < 0.5:
            raise ValueError("`crop_pct` must keep half of the side or more")
        if self.tokens and self.form != "tokens":
            raise ValueError(f"the form {self.form} has no tokens")
        if bool(self.rank) != (self.form == "lora"):
            raise ValueError("the form `lora` needs a rank, and no other form has one")
        if self.crop and self.fit != "squash":
            raise ValueError("`crop` already makes an image square, so it takes no other `fit`")
        if self.frame > (widest := self.make_form().widest):
            raise ValueError(f"on a canvas of {self.canvas}, frame can be at most {widest}")
        return self

    def make_form(self) -> Form:
        sizes = self.layers, self.width, self.tokens, self.rank, self.inputs
        tensors = self.architecture.shapes if self.architecture else ()
        return forms()[self.form](self.canvas, self.frame, *sizes, tensors)

    @property
    def resized_side(self) -> int:
        """The length that an image's shorter side is given, before `crop` cuts out the centre."""
        if self.crop and self.crop_pct:  # The addition makes up for the rounding of floats.
            return math.floor(self.image_side / self.crop_pct + 1e-6)
        return round(self.image_side * 256 / 224) if self.crop else self.image_side

    @property
    def fitting(self) -> dict[str, Any]:
        """The options with which `images.fit` gives the square that this prompt expects."""
        return {"resized": self.resized_side * self.crop, "how": self.fit, "bicubic": self.bicubic}

    @property
    def normalisation(self) -> Colours | None:
        """The mean and deviation to normalise images with, or None for the backbone's own."""
        return self.colours or (IMAGENET_COLOURS if self.imagenet_colours else None)

    @property
    def image_side(self) -> int:
        return self.make_form().image_side

    @property
    def parameters(self) -> int:
        """How many parameters the form has."""
        return sum(int(np.prod(shape)) for shape in self.make_form().shapes().values())

    def prepare(self, data: bytes) -> NDArray[np.uint8]:
        """Decode an image file, and fit it to the square that this prompt expects."""
        from wvprompt import images  # Making a licensed copy should not wait for the codecs.

        side = self.image_side
        return images.fit(images.decode(data, side=side), side, **self.fitting)
