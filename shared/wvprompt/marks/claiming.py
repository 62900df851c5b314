"""Picks the clean images of a claim, and records the owner's answers to them."""

import numpy as np
from numpy.typing import NDArray

from wvprompt.claims.claim import MIN_CLEAN, CleanImage
from wvprompt.claims.trigger import Trigger
from wvprompt.images import encode_png
from wvprompt.marks import sizes
from wvprompt.progress import Progress, Update, silent
from wvprompt.prompting.datasets import Dataset
from wvprompt.prompting.prompt import Prompt
from wvprompt.training import metrics
from wvprompt.training.feed import Feed, Rows

CANDIDATES = 3  # For each image that is kept.


def clean_images(
    prompt: Prompt, dataset: Dataset, trigger: Trigger | None, progress: Progress = silent
) -> tuple[list[CleanImage], Rows]:
    """
    The images, and the classes that an audit can recognise from them.

    An audit learns what a suspect calls each class from these, so they are the ones that the
    prompt is surest of. Validation images come first: triggered samples should be unseen.
    """
    classes, quota = len(prompt.classes), sizes.quota(len(prompt.classes))
    claimed = _claimed_classes(dataset.train.relabel(prompt.classes).counts(), trigger)
    found: list[list[tuple[float, NDArray[np.uint8]]]] = [[] for _ in range(classes)]
    for split, wanted in ((dataset.val, CANDIDATES * quota), (dataset.train, quota)):
        split = split.relabel(prompt.classes)
        rows = np.concatenate(
            [np.flatnonzero(split.labels == c)[: max(0, wanted - len(found[c]))] for c in claimed]
        )
        feed = Feed(split.take(rows), prompt)
        for batch, logits in metrics.source_logits(prompt, feed, np.arange(len(feed))):
            leads = metrics.lead(
                prompt.scores(logits).detach(), feed.send(feed.labels[batch])
            ).tolist()
            images = feed.fitted(batch)
            for label, lead, image in zip(feed.labels[batch], leads, images, strict=True):
                found[label].append((lead, image))
            progress(Update("choosing clean images", int(batch[-1]) + 1, len(feed)))

    kept = [sorted(images, key=lambda pair: -pair[0])[:quota] for images in found]
    right = np.array([sum(lead > 0 for lead, _ in images) for images in kept])
    counts = np.array([len(images) for images in kept])
    # Turn by turn, so that the triggered samples are spread over the classes.
    order = [(turn, c) for turn in range(quota) for c in range(classes) if turn < counts[c]]
    clean, samples = [], 0
    for turn, label in order:
        image, answer = kept[label][turn][1], None
        if trigger and label != trigger.target:
            if samples < sizes.SAMPLES:
                samples += 1
                answer = prompt.classes.index(prompt.classify(trigger.stamp(image[None]))[0])
            elif turn >= sizes.PER_CLASS:
                continue
        clean.append(CleanImage(png=encode_png(image), label=label, triggered_answer=answer))
    return clean, np.flatnonzero((counts >= MIN_CLEAN) & (right > 0.6 * counts))


def _claimed_classes(counts: list[int], trigger: Trigger | None) -> list[int]:
    """The trigger's target, and those with the most training images."""
    target = trigger.target if trigger else None
    ranked = sorted(range(len(counts)), key=lambda label: (label != target, -counts[label]))
    return sorted(ranked[: sizes.CLAIMED_CLASSES])
