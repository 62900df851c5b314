"""Batches of a split's images, on the device, decoded only once."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wvprompt.backbones.devices import free_memory
from wvprompt.claims.trigger import Trigger
from wvprompt.progress import Progress, silent
from wvprompt.prompting.datasets import Split
from wvprompt.prompting.prompt import Prompt
from wvprompt.prompting.resizing import as_floats, fit_bytes

Rows = NDArray[np.int64]
SMALLEST_SENT = 32  # The smallest side that can show a trigger.
LARGEST_SENT = 256  # With larger probes, a claim could be too large for a verifier.


class Feed:
    def __init__(self, split: Split, prompt: Prompt, progress: Progress = silent) -> None:
        self._geometry = geometry = prompt.geometry
        self.device = prompt.backbone.device
        self.labels = split.labels
        self._pixels = split.decoded(geometry.image_side, progress=progress, **geometry.fitting)
        # Audits send images at the prompt's input size, or for a deep prompt at the dataset's size.
        own = min(max(self._pixels.side, SMALLEST_SENT), LARGEST_SENT)
        self.sent_side = own if prompt.form.deep else geometry.image_side
        self._resident = self._upload() if self.device.type == "cuda" else None

    def __len__(self) -> int:
        return len(self.labels)

    def fitted(self, rows: Rows | slice) -> NDArray[np.uint8]:
        """The images as [n, side, side, 3], byte for byte as the provider would fit their files."""
        return fit_bytes(self._pixels[rows], self._geometry)

    def images(self, rows: Rows) -> Tensor:
        """Floats in 0..1, [n, 3, side, side]."""
        if self._resident is None:
            return as_floats(self.to_device(self.fitted(rows)), self.device)
        return as_floats(self._resident[self.to_device(rows)], self.device)

    def sent(self, rows: Rows | slice) -> NDArray[np.uint8]:
        """The images at the size that an audit sends, which is the size that marks are made at."""
        geometry = self._geometry
        if self.sent_side != geometry.image_side:
            geometry = geometry.model_copy(update={"canvas": self.sent_side})
        return fit_bytes(self._pixels[rows], geometry)

    def sent_images(self, rows: Rows) -> Tensor:
        if self.sent_side == self._geometry.image_side:
            return self.images(rows)
        return as_floats(self.to_device(self.sent(rows)), self.device)

    def to_device(self, array: NDArray[np.generic]) -> Tensor:
        """Copy an array to the device, without making the CPU wait for the transfer."""
        tensor = torch.from_numpy(array)
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor

    def _upload(self) -> Tensor | None:
        """Puts the whole split on the GPU, if it takes at most a quarter of the free memory."""
        side = self._geometry.image_side
        shape = (len(self), side, side, 3)
        if np.prod(shape) > free_memory(self.device) / 4:
            return None
        resident = torch.empty(shape, dtype=torch.uint8, device=self.device)
        for start in range(0, len(self), 1024):
            rows = slice(start, start + 1024)
            resident[rows] = self.to_device(self.fitted(rows))
        return resident


def stamper(trigger: Trigger, feed: Feed) -> Callable[[Tensor], Tensor]:
    """Return a function that stamps the trigger on `feed.sent_images` (the paper's equation 5)."""
    alpha, pattern = (
        torch.tensor(layer, device=feed.device).permute(2, 0, 1)
        for layer in trigger.layers(feed.sent_side)
    )
    return lambda images: torch.where(alpha, pattern / 255, images)
