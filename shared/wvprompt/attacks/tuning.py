"""Attacks that train: on the pirate's own images, starting from the stolen copy or from nothing."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from wvprompt.attacks.theft import Attack, Pirate
from wvprompt.claims.draws import draw_signs
from wvprompt.claims.trigger import Trigger
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.formats.recipe import Recipe
from wvprompt.marks.embedding import Embedder
from wvprompt.progress import Progress, silent
from wvprompt.prompting.datasets import Split
from wvprompt.prompting.prompt import Prompt
from wvprompt.training import metrics
from wvprompt.training.feed import Feed
from wvprompt.training.trainer import Trainer, blank_prompt

EPOCHS = 10
# A second code disturbs the first by its size, which is set from the start, and not by its polish.
SECOND_CODE_STEPS = 2


def tuner(
    prompt: Prompt, data: Split, recipe: Recipe, rate: float = 1, trigger: Trigger | None = None
) -> Trainer:
    """Ten epochs at `rate` times the training rate. A warm-up would outlast so short a run."""
    recipe = recipe.model_copy(update={"epochs": EPOCHS, "warmup_steps": 0, "noise": 0})
    return Trainer(prompt, data.relabel(prompt.classes), None, recipe, trigger, rate=rate)


def fine_tune(
    file: PromptFile, data: Split, recipe: Recipe, rate: float = 1, progress: Progress = silent
) -> PromptFile:
    return tuner(Prompt(file), data, recipe, rate).finish(progress)


def refit_mapping(
    file: PromptFile, data: Split, recipe: Recipe, progress: Progress = silent
) -> PromptFile:
    trainer = tuner(Prompt(file), data, recipe)
    trainer.fit_mapping(progress)
    return trainer.prompt.file()


def mark_again(
    file: PromptFile, data: Split, recipe: Recipe, progress: Progress = silent
) -> PromptFile:
    """The pirate's own trigger, trained in at a third of the rate, and then their own code."""
    prompt = Prompt(file)
    tuner(prompt, data, recipe, 1 / 3, Trigger.secret(len(prompt.classes))).finish(progress)
    return add_code(prompt, data, recipe.code_bits, progress)


def add_code(prompt: Prompt, data: Split, bits: int, progress: Progress = silent) -> PromptFile:
    """A copy of `prompt` with a code of somebody else's."""
    feed, classes = Feed(data.relabel(prompt.classes), prompt), np.arange(len(prompt.classes))
    start = Embedder.begin(prompt, feed, bits, classes, progress)
    embedder = Embedder(prompt, SECOND_CODE_STEPS, start)
    while not embedder.done:
        embedder.advance(progress)
    return embedder.result()[0].copy(prompt.file(), draw_signs(bits))


def from_nothing(
    like: PromptFile, data: Split, recipe: Recipe, progress: Progress = silent
) -> PromptFile:
    """What the pirate could have had without stealing: the same kind of prompt, from their data."""
    header = like.header
    prompt = blank_prompt(header.classes, header.backbone, header.geometry, header.mapping)
    trainer = tuner(prompt, data, recipe)
    trainer.begin(progress)
    return trainer.finish(progress)


def distil(
    file: PromptFile, data: Split, recipe: Recipe, progress: Progress = silent
) -> PromptFile:
    """A new prompt, trained on the labels that the stolen one gives to the pirate's images."""
    teacher, data = Prompt(file), data.relabel(file.header.classes)
    labels = metrics.predict(teacher, Feed(data, teacher), progress=progress)
    return from_nothing(file, replace(data, labels=labels), recipe, progress)


def _training(description: str, train: Callable[..., PromptFile], **settings: Any) -> Attack:
    return Attack(
        description,
        lambda t: Pirate(train(t.file, t.data, t.recipe, progress=t.progress, **settings)),
    )


ATTACKS = {
    "fine-tune-third": _training("Ten epochs at a third of the rate", fine_tune, rate=1 / 3),
    "fine-tune": _training("Ten epochs at the training rate", fine_tune),
    "refit-mapping": _training("The mapping is fitted again", refit_mapping),
    "second-mark": _training("Another trigger and code on top", mark_again),
    "distil": _training("A new prompt from the API's labels", distil),
}
