"""A border around an image that is shrunk to fit inside it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from wvprompt.forms.frame import Frame

if TYPE_CHECKING:
    from torch import Tensor

SMALLEST_IMAGE = 8


class Inset(Frame):
    @property
    def widest(self) -> int:
        return (self.canvas - SMALLEST_IMAGE) // 2

    @property
    def image_side(self) -> int:
        return self.hole

    def apply(
        self,
        images: "Tensor",
        tensors: Mapping[str, "Tensor"],
        random: np.random.Generator | None = None,
    ) -> "Tensor":
        padded = images.new_zeros(images.shape[0], self.canvas, self.canvas, 3).permute(0, 3, 1, 2)
        padded[..., self.frame : -self.frame, self.frame : -self.frame] = images
        return super().apply(padded, tensors, random)


FORM = Inset
