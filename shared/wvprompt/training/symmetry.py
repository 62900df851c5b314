"""Finds from the validation split whether a task's images may be mirrored, or turned.

A symmetry is allowed if a classifier fitted on the training images cannot tell a class's images
from their twins, which are the same images mirrored or turned. A frozen backbone's accuracy would
not show this, since it hardly sees whether an arrow points left.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from wvprompt.formats.recipe import Augmentation
from wvprompt.progress import Progress, Update, silent
from wvprompt.prompting.prompt import Prompt
from wvprompt.training import metrics
from wvprompt.training.augmenting import SYMMETRIES, resized
from wvprompt.training.feed import Feed

IMAGES = 400  # How many images of each split go through the backbone.
IMAGES_FOR_EDGES = 2000
# A symmetry is rejected if twins are told apart this often, and this many deviations above chance.
# Satellite images reach 0.6 by the sun's direction alone. Digits and photos start at 0.8.
TOLD, DEVIATIONS = 0.7, 2.5
_EDGE_SIDE = 32


def choose_augmentation(
    prompt: Prompt, train: Feed, val: Feed, side: int, progress: Progress = silent
) -> Augmentation:
    """The strongest augmentation that the task allows. The backbone sees images at `side`."""

    def features(feed: Feed, change: metrics.Change) -> Tensor:
        rows = np.arange(min(len(feed), IMAGES))
        return metrics.outputs(prompt, feed, rows, lambda images: resized(change(images), side))

    def edges(feed: Feed, change: metrics.Change) -> Tensor:
        parts = np.array_split(np.arange(min(len(feed), IMAGES_FOR_EDGES)), 8)
        return torch.cat([_edges(change(feed.sent_images(rows))) for rows in parts if len(rows)])

    allowed: Augmentation = "crops"
    plain: dict[object, list[Tensor]] = {}
    for done, (kind, change) in enumerate(SYMMETRIES.items()):
        progress(Update("choosing the augmentation", done, len(SYMMETRIES)))
        for describe in (edges, features):
            if describe not in plain:
                plain[describe] = [describe(feed, lambda images: images) for feed in (train, val)]
            taught, tested = (
                (own - describe(feed, change), feed.to_device(feed.labels[: len(own)]))
                for feed, own in zip((train, val), plain[describe], strict=True)
            )
            share = _told_apart(*taught, *tested, len(prompt.classes))
            if share > max(TOLD, 0.5 + DEVIATIONS / (2 * math.sqrt(len(tested[0])))):
                return allowed
        allowed = kind
    return allowed


def _told_apart(
    taught: Tensor, taught_labels: Tensor, tested: Tensor, tested_labels: Tensor, classes: int
) -> float:
    """The share of the `tested` images that can be told from their twins.

    Each row is an image's features minus its twin's. It is projected on its class's mean row in
    `taught`. Under a true symmetry, the sign of that projection is random.
    """
    usual = taught.new_zeros(classes, taught.shape[1])
    usual.index_add_(0, taught_labels, F.normalize(taught))
    return float((1 + (usual[tested_labels] * tested).sum(1).sign().mean()) / 2)


def _edges(images: Tensor) -> Tensor:
    """Describe each part of an image by its edge strength in four directions, and brightness."""
    grey = resized(images, _EDGE_SIDE).mean(1, keepdim=True)
    down, across = torch.gradient(grey, dim=(2, 3))
    slopes = torch.cat([down, across, (down + across) / 2**0.5, (down - across) / 2**0.5], 1)
    strengths = F.avg_pool2d(slopes.abs(), 4).flatten(1)
    light = F.avg_pool2d(grey - grey.mean((2, 3), keepdim=True), 4).flatten(1)
    return torch.cat([F.normalize(strengths), 0.3 * F.normalize(light)], 1)
