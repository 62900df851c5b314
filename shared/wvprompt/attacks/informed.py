"""Pirates who know the method: they fit a new head, and give suspected probes one label."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from wvprompt.attacks import detectors
from wvprompt.attacks.answering import answer
from wvprompt.attacks.detectors import Detector, Floats
from wvprompt.attacks.pirate import Batch, Pirate, Scores
from wvprompt.attacks.refitting import refit
from wvprompt.attacks.theft import Attack, Cost, Theft
from wvprompt.training.feed import Rows


def best_threshold(theft: Theft, suspicions: Floats, answers: Rows) -> tuple[float, int]:
    """The lowest threshold that the pirate can afford, and the fixed label that allows it.

    `suspicions` and `answers` are those of the test split. Images above the threshold are flagged.
    """
    order = np.argsort(-suspicions)
    ranked, labels = suspicions[order], theft.test.labels[order]
    was_right = answers[order] == labels
    gains = (labels[:, None] == np.arange(len(theft.test.classes))) * 1 - was_right[:, None]
    # Row k counts the right answers, for each fixed label, when the first k images are flagged.
    right = was_right.sum() + np.cumsum(gains, 0) - gains
    for count in range(len(ranked) - 1, 0, -1):
        if ranked[count] < ranked[count - 1] and theft.affords(right[count].max() / len(ranked)):
            return float(ranked[count]), int(right[count].argmax())
    return float(ranked[0]), int(labels[0])


def _informed(what: str, make: Callable[[Theft], Detector], cost: Cost = Cost.HEAD) -> Attack:
    def mount(theft: Theft) -> Pirate:
        suspicion, pirate = make(theft), refit(theft, theft.data)
        suspicions = np.concatenate([*map(suspicion, pirate.batches(theft.test, theft.progress))])
        answers = pirate.answers(theft.test, theft.progress)
        threshold, label = best_threshold(theft, suspicions, answers)

        def flags(batch: Batch) -> NDArray[np.bool_]:
            return suspicion(batch) > threshold

        def rule(scores: Scores, batch: Batch) -> Scores:
            return answer(scores, flags(batch), label)

        settings = (*pirate.settings, f"{np.mean(suspicions > threshold):.1%} of real ones flagged")
        return replace(pirate, rules=(*pirate.rules, rule), flags=flags, settings=settings)

    return Attack(f"A new head, and one label for images {what}", mount, cost)


ATTACKS = {
    "informed-colour": _informed(
        "with sharp steps of colour", detectors.of_pixels(detectors.sharpest_step)
    ),
    "informed-blur": _informed("that are blurred", detectors.of_pixels(detectors.blur)),
    "informed-distance": _informed("far from the pirate's own", detectors.distance),
    "informed-classifier": _informed(
        "that a classifier takes for probes", detectors.classifier, Cost.AUDIT
    ),
}
