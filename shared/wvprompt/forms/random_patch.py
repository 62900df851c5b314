"""A square that is trained at random places, and served in the corner so that answers repeat."""

from typing import TYPE_CHECKING

import numpy as np

from wvprompt.forms.fixed_patch import FixedPatch

if TYPE_CHECKING:
    from torch import Tensor


class RandomPatch(FixedPatch):
    def layer(self, pixels: "Tensor", random: np.random.Generator | None) -> "Tensor":
        layer = super().layer(pixels, random)
        if random is None:
            return layer
        return layer.roll(random.integers(self.canvas - self.frame + 1, size=2).tolist(), (2, 3))


FORM = RandomPatch
