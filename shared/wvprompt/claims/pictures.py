"""The images that claims and seals hold: square RGB PNGs, checked without being decoded."""

import struct
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

MAX_CLASSES = 1_000
MAX_NAME = 255
MAX_CLEAN = 10_000
MAX_SIDE = 512
MAX_PIXELS = 200_000_000
MIN_CLEAN = 3  # Clean images per class. Fewer cannot show what a suspect calls that class.

_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


def side(png: bytes) -> int:
    """Read a square PNG's side from its header, so that loading a claim decodes no image."""
    if not png.startswith(_PNG_START) or len(png) < 33:
        raise ValueError("is not a PNG")
    width, height, depth, colour = struct.unpack_from(">IIBB", png, 16)
    if width != height or (depth, colour) != (8, 2) or not 0 < width <= MAX_SIDE:
        raise ValueError(f"must be square, 8-bit RGB and at most {MAX_SIDE} pixels a side")
    return int(width)


def _holds_only_pixels(png: bytes) -> bytes:
    """Refuse a PNG that has metadata, because a camera's metadata must not reach the verifier."""
    side(png)
    offset, kind = 33, b"IDAT"
    while kind == b"IDAT" and offset + 12 <= len(png):
        length, kind = struct.unpack_from(">I4s", png, offset)
        offset += length + 12
    if kind != b"IEND" or offset != len(png):
        raise ValueError("must be a whole PNG that holds pixels and no metadata")
    return png


def _differ(names: list[str]) -> list[str]:
    if len(set(names)) < len(names):
        raise ValueError("class names must differ")
    return names


Png = Annotated[bytes, AfterValidator(_holds_only_pixels)]
Index = Annotated[int, Field(ge=0)]
Classes = Annotated[
    list[Annotated[str, Field(min_length=1, max_length=MAX_NAME)]],
    Field(min_length=2, max_length=MAX_CLASSES),
    AfterValidator(_differ),
]
# The side that the prompt resizes its input to, if that differs from the claim's image size.
InputSide = Annotated[int | None, Field(ge=1, le=4096)]


class ClaimPart(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", ser_json_bytes="base64", val_json_bytes="base64"
    )


class Picture(ClaimPart):
    png: Png = Field(repr=False)


class CleanImage(Picture):
    """An ordinary image of the task. Classes are indices into `classes`."""

    label: Index
    # The prompt's answer to this image with the trigger on it. An audit picks its triggered
    # samples from the images that have such an answer. None of them is of the target class.
    triggered_answer: Index | None = None


def require_one_size(pngs: Sequence[bytes]) -> None:
    sides = set(map(side, pngs))
    if len(sides) > 1:
        raise ValueError("all images must be of one size")
    if len(pngs) * sides.pop() ** 2 > MAX_PIXELS:
        raise ValueError(f"the images hold more than {MAX_PIXELS:,} pixels")


def require_known(
    classes: Sequence[str], clean: Sequence[CleanImage], answered: Iterable[int], by: str
) -> None:
    """Require enough clean images of each `answered` class to learn a suspect's label for it."""
    images, answered = Counter(image.label for image in clean), sorted(set(answered))
    if max([*images, *answered]) >= len(classes):
        raise ValueError(f"class indices must be below {len(classes)}")
    if rare := [classes[index] for index in answered if images[index] < MIN_CLEAN]:
        raise ValueError(f"{by} answer {rare[0]!r}, so it needs {MIN_CLEAN} clean images")
