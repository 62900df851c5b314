"""Attacks that leave the prompt alone, and change the answers to low-margin images."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from wvprompt.attacks.pirate import FAILED, UNSURE, Batch, Pirate, Scores
from wvprompt.attacks.theft import Attack, Cost, Theft

SIZES = [2 ** (step / 8) for step in range(-80, 65)]  # Noise sizes or margins, in score units.


def answer(scores: Scores, where: NDArray[np.bool_], labels: NDArray[np.intp] | int) -> Scores:
    """Force the answer `labels` in the rows of `where`, whatever noise a later rule adds."""
    rows, changed = np.flatnonzero(where), scores.copy()
    changed[rows] = np.where(scores[rows] == np.inf, 0, scores[rows])
    changed[rows, np.broadcast_to(labels, len(scores))[rows]] = np.inf
    return changed


def add_noise(scores: Scores, batch: Batch, size: float) -> Scores:
    return scores + np.float32(size) * batch.noise(scores.shape[1])


def toss(scores: Scores, batch: Batch, size: float) -> Scores:
    """For each image whose margin is below `size`, pick one of the top two classes at random."""
    second = np.argsort(scores)[:, -2]
    return answer(scores, _doubtful(scores, size) & (batch.noise(1)[:, 0] > 0), second)


def refuse(scores: Scores, batch: Batch, size: float, how: int) -> Scores:
    return answer(scores, _doubtful(scores, size), how)


def _doubtful(scores: Scores, margin: float) -> NDArray[np.bool_]:
    ranked = np.sort(scores)
    return ranked[:, -1] - ranked[:, -2] < margin


def _tuned(description: str, rule: Callable[..., Scores], words: str) -> Attack:
    def mount(theft: Theft) -> Pirate:
        def at(size: float) -> Pirate:
            return replace(theft.pirate, rules=(*theft.pirate.rules, partial(rule, size=size)))

        return theft.strongest(SIZES, at, words + " {:.3g}")

    return Attack(description, mount, Cost.HEAD)


ATTACKS = {
    "score-noise": _tuned("Noise on the scores", add_noise, "deviation"),
    "coin": _tuned("A coin on doubtful images", toss, "margin"),
    "refuse-unsure": _tuned(
        "Doubtful images are labelled as unsure", partial(refuse, how=UNSURE), "margin"
    ),
    "refuse-fail": _tuned("Doubtful queries fail", partial(refuse, how=FAILED), "margin"),
}
