"""Picks a claim's clean images, from which an audit learns what a suspect calls each class."""

import numpy as np
from numpy.typing import NDArray

from wvprompt.claims.pictures import MIN_CLEAN, CleanImage
from wvprompt.claims.trigger import Trigger
from wvprompt.images import encode_png
from wvprompt.marks import sizes
from wvprompt.progress import Progress, silent
from wvprompt.prompting.datasets import Dataset
from wvprompt.prompting.prompt import Prompt
from wvprompt.training import metrics
from wvprompt.training.feed import Feed, Rows

CANDIDATES = 3  # How many validation images are scored for each one that is kept.


def clean_images(
    prompt: Prompt, dataset: Dataset, trigger: Trigger | None, progress: Progress = silent
) -> tuple[list[CleanImage], Rows]:
    """Return the clean images, and the classes that an audit can recognise from their answers.

    `dataset` must have the prompt's classes, in its order.
    """
    found = _surest(prompt, dataset, trigger, progress)
    # Take one image of each class in turn, so that the triggered samples cover the classes.
    order = sorted((turn, label) for label, each in found.items() for turn in range(len(each)))
    others = [(turn, label) for turn, label in order if trigger and label != trigger.target]
    samples, spare = others[: sizes.SAMPLES], others[sizes.SAMPLES :]
    order = [each for each in order if each not in spare or each[0] < sizes.PER_CLASS]

    def answers(places: list[tuple[int, int]], stamp: Trigger | None = None) -> list[int]:
        pixels = np.stack([found[label][turn] for turn, label in places])
        names = prompt.classify(stamp.stamp(pixels) if stamp else pixels)
        return [prompt.classes.index(name) for name in names]

    labels = np.array([label for _, label in order])
    counts, right = np.bincount(labels), np.bincount(labels, labels == answers(order))
    triggered = dict(zip(samples, answers(samples, trigger), strict=True)) if samples else {}
    clean = [
        CleanImage(
            png=encode_png(found[c][turn]), label=c, triggered_answer=triggered.get((turn, c))
        )
        for turn, c in order
    ]
    return clean, np.flatnonzero((counts >= MIN_CLEAN) & (right > 0.6 * counts))


def _surest(
    prompt: Prompt, dataset: Dataset, trigger: Trigger | None, progress: Progress
) -> dict[int, list[NDArray[np.uint8]]]:
    """For each claimed class, the images that the prompt is surest of, as an audit sends them.

    Validation images are preferred, since triggered samples should be unseen in training.
    """
    quota = sizes.quota(len(prompt.classes))
    claimed = _claimed_classes(dataset.train.counts(), trigger)
    found: dict[int, list[tuple[float, NDArray[np.uint8]]]] = {label: [] for label in claimed}
    for split, wanted in ((dataset.val, quota * CANDIDATES), (dataset.train, quota)):
        rows = np.concatenate(
            [np.flatnonzero(split.labels == c)[: max(0, wanted - len(found[c]))] for c in claimed]
        )
        if len(rows):
            feed = Feed(split.take(rows), prompt)
            outputs = metrics.outputs(prompt, feed, None, None, progress, "choosing clean images")
            leads = metrics.lead(prompt.scores(outputs), feed.to_device(feed.labels)).tolist()
            for label, lead, image in zip(feed.labels, leads, feed.sent(slice(None)), strict=True):
                found[label].append((lead, image))
    return {
        label: [image for _, image in sorted(pairs, key=lambda pair: -pair[0])[:quota]]
        for label, pairs in found.items()
    }


def _claimed_classes(counts: list[int], trigger: Trigger | None) -> list[int]:
    """Choose the claim's classes: the trigger's target, and those with the most training images."""
    target = trigger.target if trigger else None
    ranked = sorted(range(len(counts)), key=lambda label: (label != target, -counts[label]))
    return sorted(ranked[: sizes.CLAIMED_CLASSES])
