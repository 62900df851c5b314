"""Fits a prompt's mapping to the backbone's outputs, and leaves its form as it is."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from wvprompt.claims.trigger import Trigger
from wvprompt.formats.recipe import Recipe
from wvprompt.progress import Progress
from wvprompt.prompting.mappings.base import Observations
from wvprompt.prompting.prompt import Prompt
from wvprompt.training import metrics
from wvprompt.training.augmenting import SYMMETRIES
from wvprompt.training.feed import Feed, Rows, stamper

MAX_KEPT_LOGITS = 2**25  # Bounds memory on any dataset: 33,000 images of 1,000 source classes.
STAGE = "fitting the mapping"


def nothing_seen(prompt: Prompt) -> Observations:
    sources = prompt.backbone.outputs(prompt.pooled)
    return Observations(sources, len(prompt.classes), prompt.backbone.device)


def fit_by_counts(
    prompt: Prompt, train: Feed, recipe: Recipe, progress: Progress
) -> dict[str, Tensor]:
    """Fit a mapping that needs only each image's top source class, or no images at all."""
    seen, rows = nothing_seen(prompt), np.arange(len(train) if prompt.mapping.reads_data else 0)
    for batch, outputs in metrics.by_batch(prompt, train, rows, None, progress, STAGE):
        seen.count(outputs, train.to_device(train.labels[batch]))
    return prompt.mapping.fit(seen, recipe)


def fit_by_outputs(
    prompt: Prompt,
    train: Feed,
    val: Feed | None,
    recipe: Recipe,
    trigger: Trigger | None,
    poisoned: Rows,
    progress: Progress,
) -> dict[str, Tensor]:
    """Fit a trained mapping. With `val`, add mirrored images if they lower the validation loss."""
    clean, room = np.arange(len(train)), MAX_KEPT_LOGITS // prompt.backbone.outputs(prompt.pooled)
    has_room_for_mirrors = 2 * len(clean) + len(poisoned) <= room
    if (share := room / (len(clean) + len(poisoned))) < 1:
        random = np.random.default_rng(recipe.seed)
        clean, poisoned = (
            np.sort(random.permutation(rows)[: math.ceil(share * len(rows))])
            for rows in (clean, poisoned)
        )
    plain, stamped = metrics.outputs(prompt, train, clean, None, progress, STAGE), None
    if trigger and len(poisoned):
        stamp = metrics.then_fitted(stamper(trigger, train), prompt)
        stamped = metrics.outputs(prompt, train, poisoned, stamp)

    def fit(*views: Tensor) -> dict[str, Tensor]:
        seen = nothing_seen(prompt)
        for outputs in views:
            seen.keep(outputs, train.to_device(train.labels[clean]))
        if trigger and stamped is not None:
            # As in the loss, the triggered samples together weigh beta times the clean ones.
            targets = torch.full_like(stamped[:, 0], trigger.target, dtype=torch.int64)
            seen.keep(stamped, targets, recipe.beta * (len(views) * len(clean)) / len(stamped))
        return prompt.mapping.fit(seen, recipe)

    if val is None or not has_room_for_mirrors:
        return fit(plain)
    mirror = metrics.then_fitted(SYMMETRIES["mirror"], prompt)
    fits = fit(plain), fit(plain, metrics.outputs(prompt, train, clean, mirror, progress, STAGE))
    # The loss tells two close fits apart on fewer images than accuracy does.
    held_out, labels = metrics.outputs(prompt, val), val.to_device(val.labels)
    return min(fits, key=lambda each: F.cross_entropy(prompt.scores(held_out, each), labels).item())
