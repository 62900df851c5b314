"""Finds near-duplicates of held-out images, such as recompressed or resized ones."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from wvprompt.prompting.datasets.names import SplitName

Rows = NDArray[np.int64]

_SIDE = 8
# A duplicate's distance from its image is under these shares of the image's contrast, and of its
# distance to other neighbours. The second test is for a fixed camera, whose images are all alike.
_OF_CONTRAST, _OF_NEIGHBOURS = 0.15, 0.15
_NEIGHBOUR = 5
_DISTANCES_AT_ONCE = 2**22


def thumbnail(image: Image.Image) -> bytes:
    return image.resize((_SIDE, _SIDE), Image.Resampling.BOX).convert("L").tobytes()


def without_lookalikes(
    rows: dict[SplitName, Rows], labels: Rows, thumbnails: list[bytes]
) -> dict[SplitName, Rows]:
    """Remove copies of test images from the other splits, and of validation images from train."""
    pixels = np.frombuffer(b"".join(thumbnails), np.uint8).reshape(len(labels), -1)
    copies = _copies(np.concatenate([rows["train"], rows["val"]]), rows["test"], labels, pixels)
    copies |= _copies(rows["train"], rows["val"], labels, pixels)
    return {split: members[~copies[members]] for split, members in rows.items()}


def _copies(
    among: Rows, held_out: Rows, labels: Rows, pixels: NDArray[np.uint8]
) -> NDArray[np.bool_]:
    """For each row, whether it is one of `among` that copies a held-out image of its class."""
    copies = np.zeros(len(labels), bool)
    for label in np.unique(labels[held_out]):
        candidates, held = (rows[labels[rows] == label] for rows in (among, held_out))
        if len(candidates) <= _NEIGHBOUR:
            continue
        theirs = pixels[candidates].astype(np.float32)
        lengths = np.square(theirs).sum(1)
        for rows in np.array_split(held, len(held) * len(candidates) // _DISTANCES_AT_ONCE + 1):
            # These are squared distances, and are whole numbers that float32 holds exactly.
            ours = pixels[rows].astype(np.float32)
            apart = np.square(ours).sum(1)[:, None] + lengths - 2 * ours @ theirs.T
            usual = np.partition(apart, _NEIGHBOUR, axis=1)[:, _NEIGHBOUR]
            limit = np.minimum(_OF_CONTRAST**2 * ours.var(1) * _SIDE**2, _OF_NEIGHBOURS**2 * usual)
            copies[candidates] |= (apart < limit[:, None]).any(0)
    return copies
