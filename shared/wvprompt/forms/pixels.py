"""The base of the forms that add pixels to the canvas."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from wvprompt.forms.base import Form

if TYPE_CHECKING:
    from torch import Tensor


class PixelForm(Form):
    """The parameter `pixels` has RGB for each canvas pixel that the prompt covers, row by row."""

    @property
    @abstractmethod
    def size(self) -> int:
        """How many pixels of the canvas the prompt covers."""

    @abstractmethod
    def paint(self, canvas: Any, pixels: Any) -> None:
        """Write `pixels`, [n, size, 3], onto `canvas`, [n, side, side, 3]. Arrays or tensors."""

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"pixels": (self.size, 3)}

    def apply(
        self,
        images: "Tensor",
        tensors: Mapping[str, "Tensor"],
        random: np.random.Generator | None = None,
    ) -> "Tensor":
        """Add the prompt's pixels to the images, as in the paper's equation 1."""
        return images + self.layer(tensors["pixels"], random)

    def layer(self, pixels: "Tensor", random: np.random.Generator | None) -> "Tensor":
        pixels = pixels.reshape(-1, self.size, 3)
        layer = pixels.new_zeros(pixels.shape[0], self.canvas, self.canvas, 3)
        self.paint(layer, pixels)
        return layer.permute(0, 3, 1, 2)

    def overlay(self, pixels: NDArray[Any]) -> NDArray[Any]:
        """The pixels on an otherwise empty canvas, [canvas, canvas, 3]."""
        overlay = np.zeros((self.canvas, self.canvas, 3), pixels.dtype)
        self.paint(overlay[None], pixels[None])
        return overlay

    def covered(self) -> NDArray[np.bool_]:
        """The mask of covered pixels, [canvas, canvas]. `overlay(pixels)[mask]` is `pixels`."""
        return self.overlay(np.ones((self.size, 3), bool))[..., 0]

    def picture(self, tensors: Mapping[str, NDArray[Any]]) -> NDArray[np.uint8]:
        """Draw the pixels around mid-grey, with enough contrast for a person to see them."""
        spread = 5 * float(tensors["pixels"].std()) or 1
        shades = np.clip(0.5 + self.overlay(tensors["pixels"]) / spread, 0, 1)
        return np.array(255 * shades, np.uint8)
