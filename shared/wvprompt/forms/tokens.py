"""Learned tokens that join a transformer's sequence, as in VPT (Jia et al., 2022).

Each of the first `layers` blocks has its own, which replace those before. The last are carried on.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from wvprompt.forms.deep import DeepForm


class Tokens(DeepForm):
    # A norm reads each token, so what counts is a step's size beside the tokens' start. At half of
    # that, the first steps scramble the features, and training ends below the linear probe.
    rate = 0.01

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"tokens": (self.layers, self.tokens, self.width)}

    def start(self, random: np.random.Generator) -> dict[str, NDArray[Any]]:
        """Tokens that start alike would stay alike."""
        return {"tokens": random.normal(0, 0.1, self.shapes()["tokens"])}


FORM = Tokens
