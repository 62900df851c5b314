"""The second release's licence code: low-margin images, and how each bit moves their margins.

It is no longer made, but stored claims that have one can always be audited.
"""

from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from wvprompt.claims.pictures import ClaimPart, Index, Png, require_one_size

MAX_SPREAD_PROBES = 8_192
MAX_BITS = 2_048
_LARGEST = 1e9  # Keeps every sum of an audit finite.


class Spread(ClaimPart):
    """A spread code's probes, with one entry per probe in each list.

    A margin is the score of class `plus` less that of class `minus`. A copy's margins are `margins
    + responses @ signs`.
    """

    pngs: list[Png] = Field(min_length=1, max_length=MAX_SPREAD_PROBES, repr=False)
    plus: list[Index] = Field(repr=False)
    minus: list[Index] = Field(repr=False)
    margins: list[Annotated[float, Field(ge=-_LARGEST, le=_LARGEST)]] = Field(repr=False)
    # The responses, row by row, as int8 multiples of `scale`.
    steps: bytes = Field(repr=False)
    scale: float = Field(ge=1 / _LARGEST, le=_LARGEST)

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if not len(self.pngs) == len(self.plus) == len(self.minus) == len(self.margins):
            raise ValueError("pngs, plus, minus and margins need an entry for each probe")
        if len(self.steps) % len(self.pngs) or not 0 < self.bits <= MAX_BITS:
            raise ValueError(f"steps needs a row for each probe, of 1 to {MAX_BITS:,} bits")
        if not any(self.steps):
            raise ValueError("steps cannot all be zero")
        if any(plus == minus for plus, minus in zip(self.plus, self.minus, strict=True)):
            raise ValueError("each probe needs two different classes")
        require_one_size(self.pngs)
        return self

    @property
    def bits(self) -> int:
        return len(self.steps) // len(self.pngs)

    @property
    def responses(self) -> NDArray[np.float64]:
        """How far each bit's sign moves each probe's margin, with shape [probes, bits]."""
        steps = np.frombuffer(self.steps, np.int8).reshape(-1, self.bits)
        return steps.astype(np.float64) * self.scale
