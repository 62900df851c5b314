"""Batches of a split's images, on the device, decoded only once."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wvprompt.claims.trigger import Trigger
from wvprompt.progress import Progress, silent
from wvprompt.prompting.datasets import Split
from wvprompt.prompting.prompt import Prompt

Rows = NDArray[np.int64]


class Feed:
    def __init__(self, split: Split, prompt: Prompt, progress: Progress = silent) -> None:
        geometry = prompt.geometry
        self.device = prompt.backbone.device
        self.labels = split.labels
        self._pixels = split.decoded(geometry.image_side, crop=geometry.crop, progress=progress)
        self._fitted = prompt.fitted
        self._resident = self._upload() if self.device.type == "cuda" else None

    def __len__(self) -> int:
        return len(self.labels)

    def images(self, rows: Rows) -> Tensor:
        """Floats in 0..1, [n, 3, side, side]."""
        if self._resident is None:
            return self._fitted(self.send(self._pixels[rows]))
        return self._fitted(self._resident[self.send(rows)])

    def send(self, array: NDArray[np.generic]) -> Tensor:
        """A copy to the device that does not make the processor wait for it."""
        tensor = torch.from_numpy(array)
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor

    def _upload(self) -> Tensor | None:
        """The whole split, if it takes no more than a quarter of the free memory."""
        shape = (len(self), self._pixels.side, self._pixels.side, 3)
        if np.prod(shape) > torch.cuda.mem_get_info(self.device)[0] / 4:
            return None
        resident = torch.empty(shape, dtype=torch.uint8, device=self.device)
        for start in range(0, len(self), 1024):
            resident[start : start + 1024] = self.send(self._pixels[start : start + 1024])
        return resident


def stamper(trigger: Trigger, prompt: Prompt) -> Callable[[Tensor], Tensor]:
    """Equation 5, for a feed's images."""
    alpha, pattern = (
        torch.tensor(layer, device=prompt.backbone.device).permute(2, 0, 1)
        for layer in trigger.layers(prompt.geometry.image_side)
    )
    return lambda images: torch.where(alpha, pattern / 255, images)


def as_bytes(images: Tensor) -> NDArray[np.uint8]:
    """A feed's images as [n, side, side, 3], as a file would hold them."""
    return (
        (255 * images.clamp(0, 1)).round().byte().permute(0, 2, 3, 1).contiguous().numpy(force=True)
    )
