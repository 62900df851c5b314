"""Fits a deep prompt's rate and canvas to its task, by what the frozen backbone makes of it."""

from typing import Any

import numpy as np
import torch

from wvprompt.formats.recipe import Augmentation, Recipe
from wvprompt.progress import Progress, silent
from wvprompt.prompting.prompt import Prompt
from wvprompt.training import metrics
from wvprompt.training.augmenting import resized
from wvprompt.training.deep import CHECKED_IMAGES, TRIAL_CANVAS, first_head, in_patches
from wvprompt.training.feed import Feed

# At half the canvas, a head alone gets about 0.75 on CIFAR-10, and far less on digits or signs.
SUITED_DACC, SUITED_RATE = 0.68, 0.4
# The seal's share of that rate. Its steps cost accuracy, but under turns each trigger has eight
# faces to learn, and a slow seal does not outlast fine-tuning.
SUITED_SEAL_RATE, TURNED_SEAL_RATE = 0.8, 1.75
SMALL_CANVAS, MORE_IMAGES = 0.625, 1.4


@torch.no_grad()
def adapted(
    prompt: Prompt,
    train: Feed,
    val: Feed,
    recipe: Recipe,
    augmentation: Augmentation,
    progress: Progress = silent,
) -> dict[str, Any]:
    """The settings to change.

    Features that already suit the task are spoiled by long steps, and need the whole canvas. Others
    must be learned anew, and then small images gain more from further steps than from
    being enlarged.
    """
    side, rows = in_patches(prompt, TRIAL_CANVAS), np.arange(min(len(val), CHECKED_IMAGES))
    head = first_head(prompt, train, side, progress, "choosing the rate")
    features = metrics.all_logits(prompt, val, rows, lambda images: resized(images, side))
    answers = prompt.scores(features, head).argmax(1).numpy(force=True)
    if np.mean(answers == val.labels[rows]) >= SUITED_DACC:
        seal_rate = TURNED_SEAL_RATE if augmentation == "turns" else SUITED_SEAL_RATE
        return {
            "learning_rate": SUITED_RATE * recipe.learning_rate,
            "seal_rate": seal_rate * recipe.seal_rate,
        }
    small = in_patches(prompt, SMALL_CANVAS)
    if 2 * train.sent_side > small:
        return {}
    if recipe.images != Recipe().images:  # The user chose the length.
        return {"canvas": small}
    return {"canvas": small, "images": round(MORE_IMAGES * recipe.images)}
