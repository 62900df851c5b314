"""A square in the upper left corner."""

from typing import Any

from wvprompt.forms.pixels import PixelForm


class FixedPatch(PixelForm):
    @property
    def size(self) -> int:
        return self.frame**2

    def paint(self, canvas: Any, pixels: Any) -> None:
        canvas[:, : self.frame, : self.frame] = pixels.reshape(-1, self.frame, self.frame, 3)


FORM = FixedPatch
