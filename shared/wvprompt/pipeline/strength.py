"""Chooses how strong a prompt's marks are, from what they cost on the validation split."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from wvprompt.claims.claim import Claim
from wvprompt.formats.code import Code
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.formats.report import MARGIN
from wvprompt.pipeline.rehearsal import audit_copy, margin_of, rehearsals
from wvprompt.progress import Progress, Update
from wvprompt.prompting.prompt import Prompt
from wvprompt.training import metrics
from wvprompt.training.feed import Feed

# The costs to aim for, in points of DAcc. They are below what is allowed, as the measure is noisy.
TRAINED_COST, OPTIMISED_COST = 0.35, 1.5
# Without labels, every answer that a copy changes looks like a loss. But those images have a low
# margin, and the model often had them wrong, so only about this share of them are real losses.
LOST_SHARE = 0.25
WEAKEST_TRAINED = 0.75  # A weaker copy keeps its bits, but soon loses them to fine-tuning.
STRENGTHS = (1.35, 1.1, 0.85)
# A code in a mapping's rows reads clearly at 1, and its cost grows as the strength squared.
STRENGTHS_WITH_ROWS = (1.0, 0.8)
TUNING_COPIES = 2


def trained_strength(prompt: Prompt, copy: PromptFile, val: Feed, labelled: bool) -> float:
    """Choose a strength from the cost of `copy` at strength 1. Cost grows about as its square."""
    cost = (1 if labelled else LOST_SHARE) * _cost_meter(prompt, val)(copy)
    return max(WEAKEST_TRAINED, float((TRAINED_COST / max(cost, TRAINED_COST)) ** 0.5))


def optimised_strength(
    prompt: Prompt, code: Code, claim: Claim, val: Feed, progress: Progress
) -> float:
    """The greatest strength that is cheap enough, or else the least that reads clearly."""
    cost = _cost_meter(prompt, val)
    strengths = STRENGTHS_WITH_ROWS if prompt.mapping.class_rows else STRENGTHS
    chosen = strengths[0]
    for done, strength in enumerate(strengths):
        progress(Update("tuning the code", done, len(strengths)))
        copies = rehearsals(prompt.file(), code.scaled(strength), TUNING_COPIES)
        if strength < chosen:
            outcome = audit_copy(claim, copies[0].signs, Prompt(copies[0].file).classify)
            if margin_of([outcome], claim) < MARGIN + 2:  # With room for this one copy's luck.
                break
        chosen = strength
        if np.mean([cost(each.file) for each in copies]) <= OPTIMISED_COST:
            break
    return chosen


def _cost_meter(unmarked: Prompt, val: Feed) -> Callable[[PromptFile], float]:
    """Return a function that measures the points of DAcc that a copy loses.

    A low-margin image counts as partly right, so that luck on a few images matters little.
    """

    @torch.no_grad()
    def scores(prompt: Prompt) -> Tensor:
        return prompt.scores(metrics.outputs(prompt, val))

    def accuracy(found: Tensor) -> float:
        return 100 * float(
            (metrics.lead(found, val.to_device(val.labels)) / width).sigmoid().mean()
        )

    before = scores(unmarked)
    width = 0.1 * float(before.std(1).mean()) + 1e-9
    return lambda copy: accuracy(before) - accuracy(scores(Prompt(copy)))
