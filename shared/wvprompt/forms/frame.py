"""The paper's form: a border, added on top of an image that fills the canvas."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from wvprompt.forms.pixels import PixelForm


class Frame(PixelForm):
    @property
    def widest(self) -> int:
        return (self.canvas + 1) // 2

    @property
    def hole(self) -> int:
        return max(0, self.canvas - 2 * self.frame)

    @property
    def size(self) -> int:
        return self.canvas**2 - self.hole**2

    def paint(self, canvas: Any, pixels: Any) -> None:
        side, width, hole, count = self.canvas, self.frame, self.hole, pixels.shape[0]
        top, middle = width * side, width * (side + 2 * hole)
        canvas[:, :width] = pixels[:, :top].reshape(count, width, side, 3)
        edges = pixels[:, top:middle].reshape(count, hole, 2, width, 3)
        canvas[:, width : width + hole, :width] = edges[:, :, 0]
        canvas[:, width : width + hole, -width:] = edges[:, :, 1]
        canvas[:, width + hole :] = pixels[:, middle:].reshape(count, -1, side, 3)

    def blocks(self, name: str) -> NDArray[np.integer]:
        """The blocks are the top, the bottom, the left and the right."""
        sides, width = np.zeros((self.canvas, self.canvas, 3), np.int8), self.frame
        sides[:, :width], sides[:, -width:] = 2, 3
        sides[:width], sides[-width:] = 0, 1
        return sides[self.covered()]


FORM = Frame
