"""The ways of showing an image, each of which undoes something that a pirate may do to it."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_RESIZE, _CROP = 256, 224


@dataclass(frozen=True)
class View:
    name: str
    mirrored: bool = False
    padded: bool = False

    def show(self, pixels: NDArray[np.uint8], input_side: int) -> NDArray[np.uint8]:
        """`input_side` is the side that the owner's prompt fits its images to."""
        if self.padded:
            pixels = _undo_crop(pixels, input_side)
        return np.ascontiguousarray(pixels[:, ::-1]) if self.mirrored else pixels


# Fixed, because their number multiplies every p-value.
VIEWS = (
    View("plain"),
    View("mirrored", mirrored=True),
    View("padded", padded=True),
    View("mirrored and padded", mirrored=True, padded=True),
)


def _undo_crop(pixels: NDArray[np.uint8], input_side: int) -> NDArray[np.uint8]:
    """An image that Resize(256) leaves alone, and of which CenterCrop(224) cuts only padding."""
    side = min(input_side, _CROP)
    inner = np.asarray(Image.fromarray(pixels).resize((side, side), Image.Resampling.BILINEAR))
    if side < _CROP:
        enlarge = _enlarger(side)
        planes = enlarge @ inner.transpose(2, 0, 1).astype(np.float32) @ enlarge.T
        inner = planes.transpose(1, 2, 0).round().clip(0, 255).astype(np.uint8)
    margin = (_RESIZE - _CROP) // 2
    return np.pad(inner, ((margin, margin), (margin, margin), (0, 0)), mode="edge")


@cache
def _enlarger(side: int) -> NDArray[np.float32]:
    """Enlarges to 224 so that the pirate's shrinking back to `side` restores each pixel.

    A plain enlargement would be blurred twice, and probes live in fine detail.
    """

    def resizer(old: int, new: int) -> NDArray[np.float32]:
        identity = Image.fromarray(np.eye(old, dtype=np.float32))
        return np.asarray(identity.resize((old, new), Image.Resampling.BILINEAR))

    up, down = resizer(side, _CROP), resizer(_CROP, side)
    return np.asarray(up @ np.linalg.inv(down @ up), np.float32)
