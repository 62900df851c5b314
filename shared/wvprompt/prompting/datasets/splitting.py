"""Stratified splits that depend on the images alone."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from wvprompt.prompting.datasets.names import SplitName

HELD_OUT_SHARE = 0.15
# A held-out split that is larger than this takes longer to measure, and adds little precision.
HELD_OUT_IMAGES = 600
HELD_OUT_PER_CLASS = 12


def held_out_count(images: int, total: int) -> int:
    """How many of a class's `images` each of val and test gets, out of `total` in all classes."""
    if images < 3:
        return 0
    capped = max(HELD_OUT_IMAGES * images / total, HELD_OUT_PER_CLASS)
    return max(1, round(min(HELD_OUT_SHARE * images, capped)))


def split_rows(
    labels: NDArray[np.int64], splits: Sequence[SplitName], digests: Sequence[bytes]
) -> dict[SplitName, NDArray[np.int64]]:
    """The rows of each split. Whichever of val and test the source lacks is cut from train.

    An image that occurs again is used once, so that training never sees a held-out image.
    The source's own test split is kept whole.
    """
    rows: dict[SplitName, list[int]] = {"test": [], "val": [], "train": []}
    seen = set()
    for split, members in rows.items():
        for row, digest in enumerate(digests):
            if splits[row] == split and (split == "test" or digest not in seen):
                members.append(row)
                seen.add(digest)

    lacking = [split for split, members in rows.items() if not members]
    by_class: dict[int, list[int]] = {}
    for row in rows["train"]:
        by_class.setdefault(int(labels[row]), []).append(row)
    total = len(rows["train"])
    rows["train"] = []
    for members in by_class.values():
        count = held_out_count(len(members), total)
        for index, split in enumerate(lacking):
            rows[split] += members[index * count : (index + 1) * count]
        rows["train"] += members[len(lacking) * count :]
    return {split: np.array(sorted(members), dtype=np.int64) for split, members in rows.items()}
