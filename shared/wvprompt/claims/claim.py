"""What an owner fixes with the verifier before any licence is drawn."""

import hashlib
import struct
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from wvprompt.claims.trigger import Trigger

MAX_CLASSES = 1_000
MAX_NAME = 255
MAX_CLEAN = 10_000
MAX_PROBES = 1_000
MAX_SIDE = 512
MAX_PIXELS = 200_000_000
MAX_LICENCE_CAP = 100_000
MAX_BYTES = 512 * 2**20  # As JSON.
MIN_CLEAN = 3  # Of each class that a probe answers. Fewer cannot show what a suspect calls it.

_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


def _side(png: bytes) -> int:
    """Reads the header alone, so that loading a claim decodes nothing."""
    if not png.startswith(_PNG_START) or len(png) < 33:
        raise ValueError("is not a PNG")
    width, height, depth, colour = struct.unpack_from(">IIBB", png, 16)
    if width != height or (depth, colour) != (8, 2) or not 0 < width <= MAX_SIDE:
        raise ValueError(f"must be square, 8-bit RGB and at most {MAX_SIDE} pixels a side")
    return int(width)


class _Part(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", ser_json_bytes="base64", val_json_bytes="base64"
    )


class _Picture(_Part):
    png: bytes = Field(repr=False)

    @field_validator("png")
    @classmethod
    def _holds_only_pixels(cls, png: bytes) -> bytes:
        """A camera's metadata must not reach the verifier."""
        _side(png)
        offset, kind = 33, b"IDAT"
        while kind == b"IDAT" and offset + 12 <= len(png):
            length, kind = struct.unpack_from(">I4s", png, offset)
            offset += length + 12
        if kind != b"IEND" or offset != len(png):
            raise ValueError("must be a whole PNG that holds pixels and no metadata")
        return png


class CleanImage(_Picture):
    """An ordinary image of the task. Classes are indices into `Claim.classes`."""

    label: int = Field(ge=0)
    # The owner's own answer to this image with the trigger on it. The images that have one are
    # the pool of triggered samples, and none of them is of the target class.
    triggered_answer: int | None = Field(default=None, ge=0)


class Probe(_Picture):
    """Reads one bit: a copy answers `plus` where its sign is +1, and `minus` where it is -1."""

    plus: int = Field(ge=0)
    minus: int = Field(ge=0)

    @model_validator(mode="after")
    def _has_two_classes(self) -> Self:
        if self.plus == self.minus:
            raise ValueError("needs two different classes, or one answer would match either sign")
        return self


class Claim(_Part):
    """All images are square RGB PNGs of one size."""

    version: Literal[1] = 1
    classes: list[Annotated[str, Field(min_length=1, max_length=MAX_NAME)]] = Field(
        min_length=2, max_length=MAX_CLASSES
    )
    clean: list[CleanImage] = Field(min_length=1, max_length=MAX_CLEAN)
    trigger: Trigger | None = None
    probes: list[Probe] = Field(default=[], max_length=MAX_PROBES)
    licence_cap: int = Field(default=1024, ge=1, le=MAX_LICENCE_CAP)
    # The side that the prompt fits its images to, where that is not the side of these.
    input_side: int | None = Field(default=None, ge=1, le=4096)

    _stored: bytes | None = None

    @model_validator(mode="after")
    def _images_fit(self) -> Self:
        pictures: list[_Picture] = [*self.clean, *self.probes]
        sides = {_side(picture.png) for picture in pictures}
        if len(sides) > 1:
            raise ValueError("all images must be of one size")
        if len(pictures) * sides.pop() ** 2 > MAX_PIXELS:
            raise ValueError(f"the images hold more than {MAX_PIXELS:,} pixels")
        return self

    @model_validator(mode="after")
    def _classes_fit(self) -> Self:
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("class names must differ")
        images = Counter(image.label for image in self.clean)
        probed = {index for probe in self.probes for index in (probe.plus, probe.minus)}
        used = {*images, *probed, *(image.triggered_answer or 0 for image in self.clean)}
        if max(*used, self.trigger.target if self.trigger else 0) >= len(self.classes):
            raise ValueError(f"class indices must be below {len(self.classes)}")
        if rare := [self.classes[index] for index in sorted(probed) if images[index] < MIN_CLEAN]:
            raise ValueError(f"probes answer {rare[0]!r}, so it needs {MIN_CLEAN} clean images")
        return self

    @model_validator(mode="after")
    def _marks_fit(self) -> Self:
        pool = {image.label for image in self.clean if image.triggered_answer is not None}
        if not self.trigger and not self.probes:
            raise ValueError("a claim needs a trigger, probes or both")
        if bool(self.trigger) != bool(pool):
            raise ValueError("a trigger and clean images with a triggered_answer go together")
        if self.trigger and self.trigger.target in pool:
            raise ValueError("an image of the trigger's target class cannot be a triggered sample")
        return self

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        claim = cls.model_validate_json(data)
        claim._stored = data
        return claim

    def to_bytes(self) -> bytes:
        """Its JSON. A loaded claim keeps its bytes, so a later field cannot change its digest."""
        return self._stored or self.model_dump_json().encode()

    def digest(self) -> str:
        """The SHA-256 that certificates and time stamps refer to."""
        return hashlib.sha256(self.to_bytes()).hexdigest()

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        copy = super().model_copy(update=update, deep=deep)
        if update:
            copy._stored = None
        return copy

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Claim) and self.to_bytes() == other.to_bytes()
