"""Sizes and limits of marks and claims. It needs no torch, so a job is refused at once."""

import math
from collections import Counter
from collections.abc import Sequence

SAMPLES = 100  # How many triggered samples a claim holds: the paper's m.
PER_CLASS = 6
FEWEST_ASKED = 60  # Fewer clean images could not show that a suspect does a task of two classes.
# An audit learns what a suspect calls at most this many classes, and probes use only those. So a
# claim and an audit are no larger for a thousand classes than for fifty.
CLAIMED_CLASSES = 48

MOST_OPTIMISED_BITS = 512
# An optimised code avoids the directions that clean images respond to. These are the images
# surveyed and the directions avoided for each bit, and the largest share of all directions avoided.
IMAGES_PER_BIT, DIRECTIONS_PER_BIT, SENSITIVE_SHARE = 5, 3, 1 / 4
MAX_GRADIENT_VALUES = 2**27  # Bounds memory, and checkpoints, on a very large prompt.
_FOR_LOGITS = 2**28  # Bytes. Enough for 22,000 source classes at the most code bits.
FEWEST_IMAGES = 40  # The fewest training images that trained marks need.


def quota(classes: int) -> int:
    """How many clean images a claim holds of each class."""
    return max(PER_CLASS, math.ceil(SAMPLES / (min(classes, CLAIMED_CLASSES) - 1)))


def most_clean_images(classes: int) -> int:
    return quota(classes) * min(classes, CLAIMED_CLASSES)


def png_in_json(side: int) -> int:
    """The most bytes that an image takes in a claim, with its labels and class names."""
    return int(4.02 * side * (side + 1)) + 2048


def asked_clean(labels: Sequence[int]) -> int:
    """How many clean images an audit of trained marks sends. `labels` cycle through the classes."""
    return min(
        len(labels), max(FEWEST_ASKED, sum(min(n, PER_CLASS) for n in Counter(labels).values()))
    )


def checkpoint(images: int, bits: int, side: int, parameters: int) -> int:
    """Bound a checkpoint's bytes: the clean images, each probe and its momentum, and the code."""
    directions = min(DIRECTIONS_PER_BIT * bits * parameters, MAX_GRADIENT_VALUES)
    pictures = images * png_in_json(side) + 9 * bits * side**2
    return pictures + 4 * (bits * parameters + directions) + _FOR_LOGITS
