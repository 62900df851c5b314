"""The API that a pirate ends up serving: filters, then a prompt, then rules for its answers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from wvprompt.claims.trigger import Trigger
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.progress import Progress, Update, silent
from wvprompt.prompting.datasets import Split
from wvprompt.prompting.prompt import Prompt
from wvprompt.prompting.resizing import fit_bytes
from wvprompt.training.feed import Feed, Rows
from wvprompt.training.passes import Passes

Scores = NDArray[np.float32]
Filter = Callable[[Image.Image], Image.Image]
# Changes the scores, whose highest is the answer. Columns for REFUSALS follow those of the classes.
Rule = Callable[[Scores, "Batch"], Scores]

REFUSALS = ("unsure", None)  # A label that is no class, and a failed query.
UNSURE, FAILED = -2, -1
IMAGES_AT_ONCE = 128  # Enough to keep every core busy.


@dataclass(frozen=True)
class Batch:
    """Images that a pirate's API has to answer: as it received them, and fitted to the prompt."""

    received: Sequence[Image.Image]
    pixels: NDArray[np.uint8]
    passes: Passes

    def outputs(self, prompt: Prompt) -> Tensor:
        return self.passes.outputs(prompt, self.pixels)

    def scores(self, prompt: Prompt) -> Scores:
        return prompt.scores(self.outputs(prompt)).numpy(force=True)

    def noise(self, count: int) -> Scores:
        """Draw standard normals seeded by each image, so that repeating a query reveals nothing."""
        return np.stack([random.standard_normal(count, np.float32) for random in self._randoms])

    @cached_property
    def _randoms(self) -> list[np.random.Generator]:
        return [np.random.default_rng([*sha256(image.tobytes()).digest()]) for image in self.pixels]


@dataclass(frozen=True)
class Pirate:
    file: PromptFile
    # What the API does to each image before the prompt sees it.
    front: Filter | None = None
    rules: tuple[Rule, ...] = ()
    # Tells which images a rule treats as probes.
    flags: Callable[[Batch], NDArray[np.bool_]] | None = None
    # How many licensed copies the pirate used. An audit is right to name any of their licensees.
    copies: int = 1
    # What the pirate tuned, in words, and how many of the stolen copy's labels they trained on.
    settings: tuple[str, ...] = ()
    queries: int = 0
    passes: Passes = field(default_factory=Passes)

    @cached_property
    def prompt(self) -> Prompt:
        return Prompt(self.file)

    @property
    def is_only_a_file(self) -> bool:
        return not (self.front or self.rules)

    def classify(self, images: Sequence[Image.Image]) -> list[str | None]:
        names = [*self.prompt.classes, *REFUSALS]
        return [names[answer] for answer in self._answer(self.batch(images))]

    def answers(
        self, split: Split, progress: Progress = silent, trigger: Trigger | None = None
    ) -> Rows:
        """The class index of each answer. Indices past the last class are refusals."""
        batches = self.batches(split, progress, trigger)
        return np.array([answer for batch in batches for answer in self._answer(batch)], np.int64)

    def dacc(self, split: Split, progress: Progress = silent) -> float:
        return float(np.mean(self.answers(split, progress) == split.labels))

    def outputs(self, split: Split, progress: Progress = silent) -> Tensor:
        """The backbone's output for each image, which is the mapping's input."""
        return torch.cat([batch.outputs(self.prompt) for batch in self.batches(split, progress)])

    def _answer(self, batch: Batch) -> list[int]:
        scores = batch.scores(self.prompt)
        scores = np.pad(scores, ((0, 0), (0, len(REFUSALS))), constant_values=-np.inf)
        for rule in self.rules:
            scores = rule(scores, batch)
        answers: list[int] = scores.argmax(1).tolist()
        return answers

    def batch(self, images: Sequence[Image.Image], *, cropped: bool = False) -> Batch:
        geometry = self.prompt.geometry
        geometry = geometry.model_copy(update={"crop": False}) if cropped else geometry
        shown = list(map(self.front, images)) if self.front else images
        return Batch(images, fit_bytes(shown, geometry), self.passes)

    def batches(
        self, split: Split, progress: Progress, trigger: Trigger | None = None
    ) -> Iterator[Batch]:
        """Yield images at the size that an audit sends, so filters harm them as they do probes."""
        feed = Feed(split, self.prompt, progress)
        for start in range(0, len(split), IMAGES_AT_ONCE):
            images = feed.sent(slice(start, start + IMAGES_AT_ONCE))
            images = trigger.stamp(images) if trigger else images
            yield self.batch([Image.fromarray(image) for image in images], cropped=True)
            progress(Update("measuring", start + len(images), len(split)))
