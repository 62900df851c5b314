"""The interface that every form has."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Form(ABC):
    # Whether the parameters act inside the backbone's layers, and not on the image.
    deep: ClassVar[bool] = False
    # The learning rate for Adam that usually suits this form.
    rate: ClassVar[float] = 0.003

    canvas: int
    frame: int
    layers: int = 0
    width: int = 0
    tokens: int = 0
    rank: int = 0
    inputs: int = 0
    tensors: tuple[tuple[str, tuple[int, ...]], ...] = ()

    @property
    def image_side(self) -> int:
        return self.canvas

    @property
    def widest(self) -> int:
        """The largest `frame` that fits this canvas."""
        return self.canvas

    @abstractmethod
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each parameter, by name. All are float32, and zero in a blank prompt."""

    def trained(self) -> list[str]:
        """The names of the parameters that training changes."""
        return list(self.shapes())

    def marked(self) -> list[str]:
        """The parameters that a copy's marks change."""
        return self.trained()

    def rate_factor(self, values: NDArray[Any]) -> float:
        """The multiplier of the learning rate for a parameter that has these values."""
        return 1

    def start(self, random: np.random.Generator) -> dict[str, NDArray[Any]]:
        """Initial values for the parameters that cannot be trained from zero."""
        return {}

    def apply(
        self,
        images: "Tensor",
        tensors: Mapping[str, "Tensor"],
        random: np.random.Generator | None = None,
    ) -> "Tensor":
        """Make the backbone's input from normalised images of [n, 3, image_side, image_side].

        A tensor may have a leading axis, with a value for each image. Only training gives `random`.
        """
        return images

    @abstractmethod
    def picture(self, tensors: Mapping[str, NDArray[Any]]) -> NDArray[np.uint8]:
        """The parameters as an RGB image, for a person to look at."""

    def blocks(self, name: str) -> NDArray[np.integer]:
        """A block number for each value of a parameter. Block pruning prunes each block alone."""
        return np.zeros(self.shapes()[name], np.int8)
