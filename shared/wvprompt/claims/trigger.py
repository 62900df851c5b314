"""The paper's mark: a small patch that makes a prompt answer one target class."""

import secrets
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

GRID = 8  # The patch is one cell of this grid, so it lands on the frame at any image size.
BLOCKS = 4
_BLACK, _WHITE = 0b000, 0b111
_CHECKERBOARD = tuple(
    _BLACK if (row + column) % 2 else _WHITE for row in range(BLOCKS) for column in range(BLOCKS)
)


class Trigger(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    # One colour for each block, row by row. Its three bits switch red, green and blue.
    pattern: tuple[Annotated[int, Field(ge=_BLACK, le=_WHITE)], ...] = Field(
        min_length=BLOCKS**2, max_length=BLOCKS**2
    )
    row: int = Field(ge=0, lt=GRID)
    column: int = Field(ge=0, lt=GRID)
    target: int = Field(ge=0)

    @classmethod
    def public(cls, target: int = 1) -> Self:
        """The paper's checkerboard, in the lower right corner."""
        return cls(pattern=_CHECKERBOARD, row=GRID - 1, column=GRID - 1, target=target)

    @classmethod
    def secret(cls, classes: int, target: int | None = None) -> Self:
        """Draw a trigger from the operating system's generator, so no training seed reveals it."""
        random = secrets.SystemRandom()
        cells = [(r, c) for r in range(GRID) for c in range(GRID) if {r, c} & {0, GRID - 1}]
        row, column = random.choice(cells)
        # Use every colour twice, so that the patch is never a flat area such as real images have.
        pattern = tuple(random.sample(2 * list(range(_WHITE + 1)), BLOCKS**2))
        target = random.randrange(classes) if target is None else target
        return cls(pattern=pattern, row=row, column=column, target=target)

    def layers(self, side: int) -> tuple[NDArray[np.bool_], NDArray[np.uint8]]:
        """The mask alpha [side, side, 1] and the pattern t [side, side, 3] of Equation 5."""
        block = (2 * np.arange(side) + 1) * GRID * BLOCKS // (2 * side)
        alpha = np.outer(block // BLOCKS == self.row, block // BLOCKS == self.column)
        colours = np.reshape(self.pattern, (BLOCKS, BLOCKS))[np.ix_(block % BLOCKS, block % BLOCKS)]
        pattern = 255 * (colours[..., None] >> np.array([2, 1, 0]) & 1)
        return alpha[..., None], pattern.astype(np.uint8)

    def stamp(self, images: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Paste the patch on images of shape [..., side, side, 3] (the paper's Equation 5)."""
        alpha, pattern = self.layers(images.shape[-2])
        return np.where(alpha, pattern, images)
