"""Random crops, small turns and the task's own symmetries, in one resampling."""

from collections.abc import Callable
from typing import get_args

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from wvprompt.formats.recipe import Augmentation

Maps = NDArray[np.float64]  # Affine maps, [n, 2, 3], from output to source coordinates.

# Each kind of augmentation includes those before it.
KINDS: tuple[Augmentation, ...] = get_args(Augmentation)
LEAST_SHOWN = 0.85  # The smallest share of an image's side that a crop keeps.
MOST_TILT = 0.14  # Radians, which is 8 degrees.
MOST_SLIP = 0.06  # How far a crop may pass the image's edge, as a share of half its side.
JITTER = 0.35  # The size of `jittered`'s crops and tilts, as a share of the usual size.
UNJITTERED = 0.3  # The share of the images that `jittered` leaves unchanged.

SYMMETRIES: dict[Augmentation, Callable[[Tensor], Tensor]] = {
    "mirror": lambda images: images.flip(3),
    "turns": lambda images: images.rot90(1, (2, 3)),
}


def resized(images: Tensor, side: int) -> Tensor:
    if images.shape[-1] == side:
        return images
    return F.interpolate(images, side, mode="bilinear", antialias=True)


def augmented(images: Tensor, side: int, kind: Augmentation, random: np.random.Generator) -> Tensor:
    """Augment square images of any size, and return them as [n, 3, side, side]."""
    if kind == "none":
        return resized(images, side)
    return warped(images, side, random_maps(len(images), kind, random))


def jittered(images: Tensor, random: np.random.Generator) -> Tensor:
    """Crop and tilt slightly, so that what is learned about an image survives resizing."""
    size = JITTER * (random.random((len(images), 1, 1)) > UNJITTERED)
    maps = (1 - size) * np.eye(2, 3) + size * random_maps(len(images), "crops", random)
    return warped(images, images.shape[-1], maps)


def turned(images: Tensor, kind: Augmentation, random: np.random.Generator) -> Tensor:
    """Mirror and turn the images at random, as far as `kind` allows, without resampling."""
    mirrors = random.integers(2, size=len(images)) * (kind in SYMMETRIES)
    turns = random.integers(4, size=len(images)) * (kind == "turns")
    return torch.stack(
        [
            (image.flip(2) if mirror else image).rot90(int(turn), (1, 2))
            for image, mirror, turn in zip(images, mirrors, turns, strict=True)
        ]
    )


def random_maps(
    count: int, kind: Augmentation, random: np.random.Generator, least_shown: float = LEAST_SHOWN
) -> Maps:
    level = KINDS.index(kind)
    shown = random.uniform(least_shown, 1, count)
    angle = random.uniform(-MOST_TILT, MOST_TILT, count)
    angle += random.integers(4, size=count) * np.pi / 2 * (level >= KINDS.index("turns"))
    hand = random.choice([1, -1 if level >= KINDS.index("mirror") else 1], count)
    x, y = random.uniform(-1, 1, (2, count)) * (1 - shown + MOST_SLIP)
    cos, sin = shown * np.cos(angle), shown * np.sin(angle)
    return np.stack([hand * cos, -sin, x, hand * sin, cos, y], 1).reshape(count, 2, 3)


def warped(images: Tensor, side: int, maps: Maps) -> Tensor:
    grid = F.affine_grid(images.new_tensor(maps), [len(maps), 3, side, side], align_corners=False)
    # `grid_sample` does not antialias, so a larger image is shrunk first.
    images = resized(images, min(side, images.shape[-1]))
    return F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
