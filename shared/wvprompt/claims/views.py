"""Views: image transformations that each undo something a pirate's API may do to its input."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from wvprompt.claims.pictures import MAX_SIDE

_RESIZE, _CROP = 256, 224


@dataclass(frozen=True)
class View:
    name: str
    mirrored: bool = False
    padded: bool = False  # Exactly undoes Resize(256) followed by CenterCrop(224).
    quarter_turns: int = 0  # Anticlockwise, after any mirroring.
    kept: float = 1  # The view undoes a crop that keeps this share of the side.
    place: tuple[float, float] = (0.5, 0.5)  # Where that crop lies, from the top and the left.
    degrees: float = 0

    @property
    def is_exact(self) -> bool:
        """Whether the view only rearranges pixels, with no interpolation."""
        return not self.padded and self.kept == 1 and not self.degrees

    def show(self, pixels: NDArray[np.uint8], input_side: int) -> NDArray[np.uint8]:
        """Apply the view. `input_side` is the side that the owner's prompt resizes images to."""
        if self.padded:
            pixels = _undo_crop(pixels, input_side)
        elif not self.is_exact:
            pixels = self._warped(pixels, max(len(pixels), min(input_side, MAX_SIDE)))
        pixels = pixels[:, ::-1] if self.mirrored else pixels
        return np.ascontiguousarray(np.rot90(pixels, self.quarter_turns))

    def _warped(self, pixels: NDArray[np.uint8], side: int) -> NDArray[np.uint8]:
        """Pad by reflection and rotate. Working at the prompt's own size blurs the least."""
        fitted = Image.fromarray(pixels).resize((side, side), Image.Resampling.BILINEAR)
        margin, spare = round(side * (1 / self.kept - 1) / 2), side // 4
        before = [round(2 * margin * share) for share in self.place]
        borders = [(spare + each, spare + 2 * margin - each) for each in before]
        wide = np.pad(np.asarray(fitted), [*borders, (0, 0)], mode="reflect")
        turned = np.asarray(Image.fromarray(wide).rotate(self.degrees, Image.Resampling.BICUBIC))
        return turned[spare : len(wide) - spare, spare : len(wide) - spare]


# Both lists are fixed, because their lengths multiply every p-value.
PLAIN, _MIRRORED = View("plain"), View("mirrored", mirrored=True)
VIEWS = (  # For optimised probes.
    PLAIN,
    _MIRRORED,
    View("padded", padded=True),
    View("mirrored and padded", mirrored=True, padded=True),
)
ORDINARY_VIEWS = (  # For all other marks.
    PLAIN,
    _MIRRORED,
    View("upside down", mirrored=True, quarter_turns=2),
    View("half turn", quarter_turns=2),
    View("quarter turn left", quarter_turns=1),
    View("quarter turn right", quarter_turns=3),
    View("mirrored and turned left", mirrored=True, quarter_turns=1),
    View("mirrored and turned right", mirrored=True, quarter_turns=3),
    View("widened", kept=0.875),
    View("slightly widened", kept=0.94),
    View("tilted left", degrees=8),
    View("tilted right", degrees=-8),
    View("in the upper left", kept=0.875, place=(0, 0)),
    View("in the upper right", kept=0.875, place=(0, 1)),
    View("in the lower left", kept=0.875, place=(1, 0)),
    View("in the lower right", kept=0.875, place=(1, 1)),
)


def _undo_crop(pixels: NDArray[np.uint8], input_side: int) -> NDArray[np.uint8]:
    """Resize and pad so that Resize(256) does nothing and CenterCrop(224) cuts only padding."""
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
    """A matrix that enlarges to 224, such that a pirate's resize back to `side` inverts it.

    A plain enlargement would blur the image twice, and optimised probes depend on fine detail.
    """

    def resizer(old: int, new: int) -> NDArray[np.float32]:
        identity = Image.fromarray(np.eye(old, dtype=np.float32))
        return np.asarray(identity.resize((old, new), Image.Resampling.BILINEAR))

    up, down = resizer(side, _CROP), resizer(_CROP, side)
    return np.asarray(up @ np.linalg.inv(down @ up), np.float32)
