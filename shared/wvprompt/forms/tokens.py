"""Learned tokens that join a transformer's sequence, as in VPT (Jia et al., 2022).

Each of the first `layers` blocks has its own tokens, which replace the previous block's. The last
set passes on through the remaining blocks.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from wvprompt.forms.deep import DeepForm


class Tokens(DeepForm):
    # Tokens pass through a layer norm, so a step counts relative to their initial size. At a rate
    # of half that size, the first steps scramble the features, and the linear probe does better.
    rate = 0.01

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"tokens": (self.layers, self.tokens, self.width)}

    def start(self, random: np.random.Generator) -> dict[str, NDArray[Any]]:
        """Start at random, because tokens that start equal would stay equal."""
        return {"tokens": random.normal(0, 0.1, self.shapes()["tokens"])}


FORM = Tokens
