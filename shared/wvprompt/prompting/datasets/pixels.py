"""Images decoded once, at the size that training needs, and kept on disk."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wvprompt import images
from wvprompt.progress import Progress, Update
from wvprompt.prompting.datasets.files import File
from wvprompt.prompting.datasets.scratch import Scratch

Indices = NDArray[np.integer] | list[int] | slice


@dataclass(frozen=True, eq=False)
class Pixels:
    """Reads like a uint8 array of shape [n, side, side, 3]."""

    side: int
    _scratch: Scratch
    _offsets: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, indices: Indices) -> NDArray[np.uint8]:
        size = self.side * self.side * 3
        offsets = self._offsets[indices].tolist()
        data = bytearray().join(self._scratch.read(offset, size) for offset in offsets)
        return np.frombuffer(data, np.uint8).reshape(-1, self.side, self.side, 3)


class PixelCache:
    """A dataset's files, and whatever has been decoded from them, shared by all its splits."""

    def __init__(self, files: Sequence[File], own_side: int | None) -> None:
        self.files = files
        self._own_side = own_side  # Set if all images are squares of one size.
        self._scratch = Scratch()
        self._offsets: dict[tuple[object, ...], NDArray[np.int64]] = {}

    def decoded(
        self, rows: NDArray[np.int64], side: int, progress: Progress, fitting: dict[str, Any]
    ) -> Pixels:
        if self._own_side is not None and not fitting.get("resized"):
            side = min(side, self._own_side)
        key = side, *sorted(fitting.items())
        offsets = self._offsets.setdefault(key, np.full(len(self.files), -1))
        missing = np.unique(rows[offsets[rows] < 0]).tolist()
        for done, row in enumerate(missing, 1):
            image = images.decode(self.files[row].read(), side=side)
            offsets[row] = self._scratch.append(images.fit(image, side, **fitting).tobytes())
            if done % 50 == 0 or done == len(missing):
                progress(Update("decoding images", done, len(missing)))
        return Pixels(side, self._scratch, offsets[rows])
