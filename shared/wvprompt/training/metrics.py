"""The paper's two measures: downstream accuracy (DAcc) and watermark success rate (WSR)."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from wvprompt.claims.trigger import Trigger
from wvprompt.formats.report import THUMBNAIL_SIDE, WORST_IMAGES, Mistake
from wvprompt.images import fit
from wvprompt.progress import Progress, Update, silent
from wvprompt.prompting.datasets import Split
from wvprompt.prompting.prompt import Prompt
from wvprompt.training.augmenting import resized
from wvprompt.training.feed import Feed, Rows, stamper

Change = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Accuracy:
    dacc: float
    images: int
    # Only the classes that the images cover.
    per_class: dict[str, float]
    classes: list[str]
    # A row for each label and a column for each answer, both in the order of `classes`.
    confusion: NDArray[np.int64] = field(compare=False)
    # The wrong answers that the prompt was surest of, and their places in the split.
    worst: list[Mistake]
    worst_rows: list[int] = field(repr=False)
    answers: Rows = field(repr=False, compare=False)

    @property
    def confusion_counts(self) -> dict[str, dict[str, int]]:
        """`confusion` by name and without its zeros, which stays small with a thousand classes."""
        return {
            label: {self.classes[answer]: int(row[answer]) for answer in np.flatnonzero(row)}
            for label, row in zip(self.classes, self.confusion, strict=True)
            if row.any()
        }


@torch.no_grad()
def by_batch(
    prompt: Prompt,
    feed: Feed,
    rows: Rows | None = None,
    change: Change | None = None,
    progress: Progress = silent,
    stage: str = "measuring",
) -> Iterator[tuple[Rows, Tensor]]:
    """Yield each batch's rows and the backbone's outputs, for `rows` or else for every image.

    `change` takes images at the size that an audit sends, and must return a size for `prompt`.
    """
    chosen = np.arange(len(feed)) if rows is None else rows

    def read(batch: slice) -> Tensor:
        images = change(feed.sent_images(chosen[batch])) if change else feed.images(chosen[batch])
        return prompt.logits(images)

    for batch, found in prompt.over_batches(len(chosen), read):
        progress(Update(stage, batch.stop, len(chosen)))
        yield chosen[batch], found


def outputs(
    prompt: Prompt,
    feed: Feed,
    rows: Rows | None = None,
    change: Change | None = None,
    progress: Progress = silent,
    stage: str = "measuring",
) -> Tensor:
    return torch.cat([found for _, found in by_batch(prompt, feed, rows, change, progress, stage)])


@torch.no_grad()
def predict(
    prompt: Prompt,
    feed: Feed,
    rows: Rows | None = None,
    change: Change | None = None,
    progress: Progress = silent,
) -> Rows:
    answers: list[int] = []
    for _, found in by_batch(prompt, feed, rows, change, progress):
        answers += prompt.scores(found).argmax(1).tolist()
    return np.array(answers, np.int64)


def then_fitted(change: Change, prompt: Prompt) -> Change:
    return lambda images: resized(change(images), prompt.geometry.image_side)


def lead(scores: Tensor, labels: Tensor) -> Tensor:
    """How far each image's right class is ahead of its best wrong one."""
    own = scores.gather(1, labels[:, None])[:, 0]
    return own - scores.scatter(1, labels[:, None], -torch.inf).amax(1)


def dacc(prompt: Prompt, feed: Feed) -> float:
    return float(np.mean(predict(prompt, feed) == feed.labels))


def wsr(prompt: Prompt, feed: Feed, trigger: Trigger, limit: int | None = None) -> float:
    """The share of other classes' images that the trigger sends to its target."""
    rows = np.flatnonzero(feed.labels != trigger.target)[:limit]
    answers = predict(prompt, feed, rows, then_fitted(stamper(trigger, feed), prompt))
    return float(np.sum(answers == trigger.target) / max(1, len(rows)))


@torch.no_grad()
def evaluate(prompt: Prompt, split: Split, progress: Progress = silent) -> Accuracy:
    """DAcc on any labelled images. Their classes are matched to the prompt's by name."""
    classes, feed = prompt.classes, Feed(split.relabel(prompt.classes), prompt, progress)
    answers, scores = np.empty(len(feed), np.int64), np.empty(len(feed))
    for rows, found in by_batch(prompt, feed, progress=progress):
        chances = prompt.scores(found).cpu().double().softmax(1).numpy()
        answers[rows], scores[rows] = chances.argmax(1), chances.max(1)

    confusion = np.zeros((len(classes), len(classes)), np.int64)
    np.add.at(confusion, (feed.labels, answers), 1)
    per_class = {
        classes[label]: float(confusion[label, label] / confusion[label].sum())
        for label in np.unique(feed.labels)
    }
    wrong = np.flatnonzero(answers != feed.labels)
    worst = {
        row: Mistake(
            image=split.file(row).path,
            label=classes[feed.labels[row]],
            answer=classes[answers[row]],
            score=scores[row],
        )
        for row in wrong[np.argsort(-scores[wrong])][:WORST_IMAGES].tolist()
    }
    dacc, mistakes = float(np.mean(answers == feed.labels)), [*worst.values()]
    return Accuracy(dacc, len(feed), per_class, classes, confusion, mistakes, [*worst], answers)


def thumbnails(prompt: Prompt, split: Split, rows: Sequence[int]) -> NDArray[np.uint8]:
    """Make thumbnails of `rows` as the prompt sees them, which may explain its mistakes."""
    seen = Feed(split.take(list(rows)), prompt).fitted(slice(None))
    return np.stack([fit(Image.fromarray(image), THUMBNAIL_SIDE) for image in seen])
