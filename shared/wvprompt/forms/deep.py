"""The base of the forms that act inside a transformer. The backbone's forward pass applies them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wvprompt.forms.base import Form

_SIDE = 384
_NEGATIVE, _POSITIVE = np.array([33, 102, 172]), np.array([178, 24, 43])


class DeepForm(Form):
    deep = True

    def picture(self, tensors: Mapping[str, NDArray[Any]]) -> NDArray[np.uint8]:
        """Draw the parameters as one horizontal band for each layer, with the first on top."""
        wide = [tensors[name] for name, shape in self.shapes().items() if shape[-1] == self.width]
        return drawn(np.stack(wide, 1).reshape(-1, self.width))

    def blocks(self, name: str) -> NDArray[np.integer]:
        """Each layer is a block."""
        return np.array(np.indices(self.shapes()[name])[0])


def drawn(rows: NDArray[Any]) -> NDArray[np.uint8]:
    """Draw a matrix as a square picture. Negative values are blue, and positive ones red."""
    shown = rows[np.ix_(*(np.arange(_SIDE) * length // _SIDE for length in rows.shape))]
    shades = np.clip(shown / (2.5 * float(rows.std()) or 1), -1, 1)[..., None]
    ink = np.where(shades < 0, _NEGATIVE, _POSITIVE)
    return np.array(255 + np.abs(shades) * (ink - 255), np.uint8)
