"""A low-rank adapter on each linear layer of a transformer, as in LoRA (Hu et al., 2021).

A linear layer's output gains `inputs @ down.T @ up`. Each block has one `down` and one `up`, whose
columns are those of its four linear layers in order: the queries, keys and values together, the
attention's output, and the two layers of the MLP.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from wvprompt.forms.deep import DeepForm

# About the standard deviation of LoRA's usual initialisation on a small transformer.
_START = 0.03


class Lora(DeepForm):
    rate = 4e-4

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {
            "down": (self.layers, self.rank, self.inputs),
            "up": (self.layers, self.rank, self.width),
        }

    def start(self, random: np.random.Generator) -> dict[str, NDArray[Any]]:
        """Start `down` at random. With both matrices at zero, neither would have a gradient."""
        return {"down": random.normal(0, _START, self.shapes()["down"])}


FORM = Lora
