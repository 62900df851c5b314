"""The form whose parameters are all the weights of an owner's own model, for `wvprompt protect`.

The backbone is only an architecture. So a copy is self-contained, and holds no unmarked base model.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wvprompt.forms.deep import DeepForm, drawn

# The standard deviation of the weights that `rate` suits. A transformer needs much smaller steps.
_RESNET_WEIGHTS, _TRANSFORMER_WEIGHTS = 0.02, 0.08
_BANDS, _VALUES_SHOWN = 24, 384


class Model(DeepForm):
    rate = 1e-4

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return dict(self.tensors)

    def trained(self) -> list[str]:
        """The weights of convolutions and linear layers. Batch norm statistics are not trained."""
        return [
            name
            for name, shape in self.tensors
            if len(shape) > 1 and name.endswith("weight") and "pooler/" not in name
        ]

    def marked(self) -> list[str]:
        """The weights of a ResNet's last stage, or of the last third of a transformer's blocks.

        Marking earlier layers too is slower, and no more robust for the accuracy that it costs.
        """
        places = {name: int(n[0]) for name in self.trained() if (n := re.search(r"\d+", name))}
        last = max(places.values(), default=0)
        first = 2 * (last + 1) // 3 if self._is_transformer else last
        return [name for name, place in places.items() if place >= first]

    def rate_factor(self, values: NDArray[Any]) -> float:
        """Scale steps to the weights' size, which varies widely between pretraining recipes."""
        usual = _TRANSFORMER_WEIGHTS if self._is_transformer else _RESNET_WEIGHTS
        return float(values.std()) / usual

    @property
    def _is_transformer(self) -> bool:
        return any("patch_embed" in name for name, _ in self.tensors)

    def picture(self, tensors: Mapping[str, NDArray[Any]]) -> NDArray[np.uint8]:
        """Draw one band of values for each of a sample of layers, in the order of their names."""
        names = self.trained()[:: len(self.trained()) // _BANDS + 1] or [*self.shapes()][:1]
        return drawn(np.stack([np.resize(tensors[name], _VALUES_SHOWN) for name in names]))

    def blocks(self, name: str) -> NDArray[np.integer]:
        return np.zeros(self.shapes()[name], np.int8)


FORM = Model
