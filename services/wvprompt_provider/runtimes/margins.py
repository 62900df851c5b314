"""Decides which labels lead by enough that a fast runtime's rounding cannot have changed them."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from wvprompt.prompting.prompt import Prompt

# The largest of 32 errors is about 2 standard deviations, so a certain label leads by about 4.
SAFETY_FACTOR = 2
# The share of an error's norm assumed to point from one class to another. On DINOv2-small in
# int8, the error between an image's best two classes is typically under a tenth of the whole.
DIRECTED_SHARE = 0.5
# `redo_rate` is a moving average over about this many of a prompt's images.
_MEMORY = 32


class Margin(ABC):
    # The share of recent labels that had to be redone, or 0 if that is not tracked.
    redo_rate = 0.0

    @abstractmethod
    def is_certain(self, prompt: Prompt, outputs: Tensor) -> Tensor:
        """For each image, whether its label leads by more than rounding could explain."""

    def count(self, certain: list[bool]) -> None:  # noqa: B027
        """Update `redo_rate` with the results of `is_certain`."""

    def widen(self, prompt: Prompt, exact: Tensor, errors: Tensor) -> None:  # noqa: B027
        """Raise the margin, if images that were redone showed larger errors than it allows for."""


@dataclass
class SharedMargin(Margin):
    """One margin for all pixel prompts, which do not change how the backbone rounds."""

    # Each sample's error and its negative, and the samples' mean standard deviation of outputs.
    errors: Tensor
    scale: float

    def is_certain(self, prompt: Prompt, outputs: Tensor) -> Tensor:
        """Whether the label stays the same under each error that the check saw, scaled up."""
        size = SAFETY_FACTOR * (outputs.std(1) / self.scale).clamp(min=1)
        moved = outputs[:, None] + size[:, None, None] * self.errors
        labels = prompt.scores(moved.flatten(0, 1)).argmax(1).view(len(outputs), -1)
        return (labels == labels[:, :1]).all(1)


class OwnMargin(Margin):
    """The margin of one deep prompt, which changes how its backbone rounds.

    Its errors are measured on a few samples at first, and then on each image that is redone.
    """

    def __init__(self, errors: Tensor) -> None:
        self.errors, self._seen = errors, 0
        # How far rounding may move the outputs towards any one class.
        self.max_shift = DIRECTED_SHARE * _largest(errors.norm(dim=1))

    def is_certain(self, prompt: Prompt, outputs: Tensor) -> Tensor:
        scores = prompt.scores(outputs)
        best, label = scores.max(1, keepdim=True)
        clear = best - scores > self.max_shift * _distances(prompt, label[:, 0])
        return clear.scatter(1, label, True).all(1)

    def count(self, certain: list[bool]) -> None:
        """Update `redo_rate`. It starts as a plain mean, as a prompt may get only a few images."""
        for each in certain:
            self._seen = min(self._seen + 1, _MEMORY)
            self.redo_rate += ((not each) - self.redo_rate) / self._seen

    def widen(self, prompt: Prompt, exact: Tensor, errors: Tensor) -> None:
        scores = prompt.scores(exact)
        two = scores.topk(2).indices
        moved = (prompt.scores(exact + errors) - scores).gather(1, two).diff().abs()
        apart = _distances(prompt, two[:, 0]).gather(1, two[:, 1:]).clamp(min=1e-6)
        self.max_shift = max(self.max_shift, SAFETY_FACTOR * _largest(moved / apart))


def _distances(prompt: Prompt, labels: Tensor) -> Tensor:
    """[images, classes]: how much a unit error can reduce each label's lead over each class."""
    if (name := prompt.mapping.class_rows) is None:
        return torch.full((len(labels), len(prompt.classes)), math.sqrt(2), device=labels.device)
    rows = prompt.get_parameter(name)
    return torch.cdist(rows[labels], rows, compute_mode="donot_use_mm_for_euclid_dist")


def _largest(values: Tensor) -> float:
    return float(values.nan_to_num(math.inf).max())
