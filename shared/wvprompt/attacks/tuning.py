"""Attacks that train: on the pirate's own images, starting from the stolen copy or from nothing."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from wvprompt.attacks.pirate import Pirate
from wvprompt.attacks.refitting import labelled_by_copy
from wvprompt.attacks.theft import MOST_UNLABELLED, UNLABELLED, Attack, Cost, Theft
from wvprompt.claims.draws import draw_signs
from wvprompt.claims.trigger import Trigger
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.formats.recipe import Recipe
from wvprompt.marks.embedding import Embedder
from wvprompt.marks.marker import Marker, new_marking
from wvprompt.marks.probes import Found, Search
from wvprompt.progress import Progress, silent
from wvprompt.prompting.datasets import Split
from wvprompt.prompting.prompt import Prompt, blank_prompt
from wvprompt.training.deep import trainer_for
from wvprompt.training.feed import Feed
from wvprompt.training.trainer import Trainer

EPOCHS = 10
DISTILLING_EPOCHS = 5
# How much a second code disturbs the first depends on its size, which more steps do not change.
SECOND_CODE_STEPS = 2


def tuner(
    prompt: Prompt,
    data: Split,
    recipe: Recipe,
    rate: float = 1,
    trigger: Trigger | None = None,
    epochs: int = EPOCHS,
    warm_up: bool = False,
) -> Trainer:
    """A pirate's trainer, whose learning rate is `rate` times the recipe's.

    The paper's pirate keeps the recipe's warm-up. A warm-up can be longer than so short a run,
    which then never reaches the full rate, so our own pirates skip it.
    """
    warmup_steps = recipe.warmup_steps if warm_up else 0
    recipe = recipe.model_copy(update={"epochs": epochs, "warmup_steps": warmup_steps, "noise": 0})
    return trainer_for(prompt, data.relabel(prompt.classes), None, recipe, trigger, rate=rate)


def fine_tune(
    file: PromptFile,
    data: Split,
    recipe: Recipe,
    rate: float = 1,
    progress: Progress = silent,
    epochs: int = EPOCHS,
) -> PromptFile:
    return tuner(Prompt(file), data, recipe, rate, epochs=epochs).finish(progress)


def own_probes(
    prompt: Prompt, data: Split, recipe: Recipe, count: int, progress: Progress = silent
) -> Found:
    """Find probes as a pirate would, by running our `Search` on their own images."""
    kind = "crops" if recipe.augmentation == "auto" else recipe.augmentation
    search = Search(prompt, data, count, kind)
    search.run(progress)
    return search.result(np.arange(len(prompt.classes)))


def mark_again(
    file: PromptFile, data: Split, recipe: Recipe, progress: Progress = silent
) -> PromptFile:
    """Add the pirate's own mark, of the kind that wvprompt would make for this prompt."""
    prompt, signs = Prompt(file), draw_signs(recipe.code_bits + recipe.seal_bits)
    if recipe.trains_marks:
        found = own_probes(prompt, data, recipe, len(signs), progress)
        marking = new_marking(prompt, data, found, recipe.learning_rate)
        marker = Marker(file, found.probes, marking, signs)
        marker.run(progress)
        return marker.copy(1)
    # Before optimised probes, the pirate trains in a trigger of their own, at a third of the rate.
    tuner(prompt, data, recipe, 1 / 3, Trigger.secret(len(prompt.classes))).run(progress)
    embedder = Embedder(prompt, SECOND_CODE_STEPS)
    embedder.begin(Feed(data, prompt), len(signs), np.arange(len(prompt.classes)), progress)
    embedder.run(progress)
    return embedder.result()[0].copy(prompt.file(), signs)


def from_nothing(
    like: PromptFile, data: Split, recipe: Recipe, progress: Progress = silent, epochs: int = EPOCHS
) -> PromptFile:
    """Train the same kind of prompt on the pirate's data: what they could have without stealing."""
    header = like.header
    prompt = blank_prompt(header.classes, header.backbone, header.geometry, header.mapping)
    trainer = tuner(prompt, data, recipe, epochs=epochs)
    trainer.begin(progress)
    return trainer.finish(progress)


def distil(theft: Theft, labels: int = UNLABELLED) -> Pirate:
    """A new prompt, trained on the labels that the stolen one gives to the pirate's images."""
    data = labelled_by_copy(theft, labels)
    file = from_nothing(theft.file, data, theft.recipe, theft.progress, DISTILLING_EPOCHS)
    return replace(theft.pirate, file=file, queries=theft.pirate.queries + len(data))


def _training(description: str, train: Callable[..., PromptFile], **settings: Any) -> Attack:
    return Attack(
        description,
        lambda t: t.serving(train(t.file, t.data, t.recipe, progress=t.progress, **settings)),
        Cost.TUNING,
    )


ATTACKS = {
    "fine-tune-third": _training(
        "Ten epochs at a third of the rate", fine_tune, rate=1 / 3
    ).on_request(),
    "fine-tune": _training("Ten epochs at the training rate", fine_tune),
    "thirty-epochs": _training(
        "Thirty epochs at the training rate", fine_tune, epochs=3 * EPOCHS
    ).on_request(),
    "twice-the-rate": _training("Ten epochs at twice the rate", fine_tune, rate=2).on_request(),
    "second-mark": _training("A mark of the pirate's own on top", mark_again).on_request(),
    "distil": Attack("A new prompt from the API's labels", distil, Cost.TRAINING).on_backbone(),
    "large-distil": Attack(
        f"A new prompt from up to {MOST_UNLABELLED:,} of the API's labels",
        partial(distil, labels=MOST_UNLABELLED),
        Cost.TRAINING,
        uses_backbone=True,
    ).on_request(),
}
