"""Tries a code with signs drawn here: its cost, whether it reads, and how strong to make it."""

import numpy as np
import torch

from wvprompt.audit.local import audit_function
from wvprompt.claims.claim import Claim
from wvprompt.claims.draws import draw_signs
from wvprompt.evidence.outcome import Outcome
from wvprompt.formats.code import Code
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.formats.report import MARGIN, margin
from wvprompt.progress import Progress, Update, silent
from wvprompt.prompting.prompt import Prompt
from wvprompt.training import metrics
from wvprompt.training.feed import Feed

STRENGTHS = (1.35, 1.1, 0.85)
# A code in a mapping's rows reads clearly at 1, and its cost grows as the strength squared.
STRENGTHS_WITH_ROWS = (1.0, 0.8)
TUNING_COST = 1.5  # Points. Under the 2 that a code may cost, as the measure is noisy.
TUNING_COPIES = 2


def rehearse(prompt: PromptFile, code: Code, claim: Claim) -> Outcome:
    """An audit of an exact copy, with the labels that a provider gives. It is never certified."""
    signs = draw_signs(code.bits)
    copy = Prompt(code.copy(prompt, signs))
    return audit_function(claim, {"rehearsal": signs}, copy.classify, m=1)


def matches_needed(outcome: Outcome) -> int:
    return outcome.counts("licence_code")["needed"]


@torch.no_grad()
def soft_accuracy(prompt: Prompt, feed: Feed, width: float) -> float:
    """DAcc with each image's right or wrong blurred, so that borderline luck counts for little."""
    total = 0.0
    for rows, logits in metrics.source_logits(prompt, feed, np.arange(len(feed))):
        leads = metrics.lead(prompt.scores(logits), feed.send(feed.labels[rows]))
        total += float((leads / width).sigmoid().sum())
    return total / len(feed)


def tune_strength(
    prompt: Prompt, code: Code, claim: Claim, val: Feed, progress: Progress = silent
) -> float:
    """The greatest strength that is cheap enough, or else the least that still reads clearly."""
    file = prompt.file()
    with torch.no_grad():
        sample = prompt.scores(prompt.logits(val.images(np.arange(min(len(val), 32)))))
    width = 0.1 * float(sample.std(1).mean()) + 1e-9
    strengths = STRENGTHS_WITH_ROWS if prompt.mapping.class_rows else STRENGTHS
    before, chosen = soft_accuracy(prompt, val, width), strengths[0]
    for done, strength in enumerate(strengths):
        progress(Update("tuning the code", done, len(strengths)))
        scaled = code.scaled(strength)
        if done:
            outcome = rehearse(file, scaled, claim)
            # With room for this one copy's luck.
            if margin([outcome.matches], code.bits, matches_needed(outcome)) < MARGIN + 2:
                break
        chosen = strength
        copies = (Prompt(scaled.copy(file, draw_signs(code.bits))) for _ in range(TUNING_COPIES))
        after = np.mean([soft_accuracy(copy, val, width) for copy in copies])
        if 100 * (before - after) <= TUNING_COST:
            break
    return chosen
