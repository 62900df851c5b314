"""Whether an imported prompt labels real images as it should.

A checkpoint's shapes cannot show that its classes are in another order, or that its rows or its
features mean something else. Labelled images can.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from wvprompt.errors import InvalidInputError
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.prompting.datasets.dataset import Dataset, some
from wvprompt.prompting.importing.heads import ONE_AGAINST_ONE
from wvprompt.prompting.mappings.flm import greedy_matching
from wvprompt.prompting.prompt import Prompt

MOST_IMAGES = 300
Labels = NDArray[np.int64]


class Checked(NamedTuple):
    accuracy: float
    images: int


def check_import(file: PromptFile, dataset: Dataset) -> Checked:
    """Refuses a prompt that is near chance, or whose scores do far better when read another way."""
    classes = file.header.classes
    sample = dataset.everything.relabel(classes).take(slice(MOST_IMAGES))
    images = (file.header.geometry.prepare(sample.file(n).read()) for n in range(len(sample)))
    scores, labels = Prompt(file).scores_of(images).numpy(), sample.labels
    answers = scores.argmax(1)
    right = answers == labels
    found = f"It gets {right.mean():.0%} of {len(right)} labelled images right, so it is refused."

    if len(classes) == 3 and _clearly_better(_votes(scores) == labels, right):
        raise InvalidInputError(f"{found} {ONE_AGAINST_ONE}")
    # The order is fitted to half of the images and judged on the rest, so that luck cannot pass.
    order = _best_order(answers[::2], labels[::2], len(classes))
    if _clearly_better((order[answers] == labels)[1::2], right[1::2]):
        order = _best_order(answers, labels, len(classes))
        raise InvalidInputError(
            f"{found} Its classes seem to be in another order, in which it gets "
            f"{np.mean(order[answers] == labels):.0%}: {some((classes[i] for i in order), 20)}."
        )
    # Balanced accuracy, so that always naming the commonest class does not pass.
    balanced = np.mean([right[labels == label].mean() for label in np.unique(labels)])
    chance = 1 / len(classes)
    if balanced < min(3 * chance, chance + (1 - chance) / 4):
        raise InvalidInputError(
            f"{found} Class by class, that is near chance. Give the `backbone`, `features`, "
            "`canvas`, `fit`, `mean` and `std` that it was trained with, and fold any scaler into "
            "its weights."
        )
    return Checked(float(right.mean()), len(right))


def _votes(scores: NDArray[np.float32]) -> Labels:
    """Read the scores as a three-class SVC would: each one decides between a pair of classes."""
    winners = np.where(scores > 0, [0, 0, 1], [1, 2, 2])
    votes: Labels = np.eye(3)[winners].sum(1).argmax(1)
    return votes


def _best_order(answers: Labels, labels: Labels, count: int) -> Labels:
    """For each answer, the class that it seems to stand for. A tie goes to the answer itself."""
    counts = np.eye(count, dtype=np.int64)
    np.add.at(counts, (labels, answers), 2)
    return greedy_matching(torch.from_numpy(counts)).numpy()


def _clearly_better(other: NDArray[np.bool_], right: NDArray[np.bool_]) -> bool:
    """Whether `other` is mostly right, and beats `right` in a sign test at three deviations."""
    won, lost = int(np.sum(other & ~right)), int(np.sum(right & ~other))
    return won - lost > 3 * math.sqrt(won + lost) and other.mean() > 0.5
