"""What a pirate starts with, and what an attack is."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from typing import Any, Self, TypeVar

from wvprompt.attacks.pirate import Pirate
from wvprompt.attacks.row import MAX_LOSS
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.formats.recipe import Recipe
from wvprompt.progress import Progress, silent
from wvprompt.prompting.datasets import Dataset, Split

UNLABELLED, MOST_UNLABELLED = 2000, 6000

Setting = TypeVar("Setting")


@dataclass(frozen=True)
class Theft:
    # What the pirate serves so far: the stolen copy or, in a stack, the first attack's result.
    pirate: Pirate
    # Gives the copy of another licensee who colludes, by their number from 1. It may take minutes.
    colluder: Callable[[int], PromptFile]
    # The pirate's labelled images, and others whose labels they must not read.
    data: Split
    unlabelled: Split
    test: Split
    stolen_dacc: float
    recipe: Recipe
    progress: Progress = silent

    @classmethod
    def of(
        cls,
        pirate: Pirate,
        colluder: Callable[[int], PromptFile],
        dataset: Dataset,
        recipe: Recipe,
        progress: Progress = silent,
    ) -> Self:
        classes = pirate.file.header.classes
        data = dataset.val.take(slice(len(dataset.test))).relabel(classes)
        unlabelled = dataset.train.take(slice(MOST_UNLABELLED)).relabel(classes)
        test = dataset.test.relabel(classes)
        dacc = pirate.dacc(test, progress)
        return cls(pirate, colluder, data, unlabelled, test, dacc, recipe, progress)

    @property
    def file(self) -> PromptFile:
        return self.pirate.file

    def serving(self, file: PromptFile) -> Pirate:
        return replace(self.pirate, file=file)

    def affords(self, dacc: float) -> bool:
        return round(self.stolen_dacc - dacc, 9) <= MAX_LOSS

    def strongest(
        self, settings: Sequence[Setting], make: Callable[[Setting], Pirate], words: str
    ) -> Pirate:
        """
        Make the pirate with the last of `settings` that keeps enough DAcc, or else the first. This
        tunes on the test split, which no real pirate could, so the table never flatters the marks.
        """

        def too_much(setting: Setting) -> bool:
            return not self.affords(make(setting).dacc(self.test, self.progress))

        setting = settings[max(0, bisect_left(settings, True, key=too_much) - 1)]
        pirate = make(setting)
        return replace(pirate, settings=(*pirate.settings, words.format(setting)))


class Cost(IntEnum):
    """How much backbone work an attack adds. A table runs the cheapest attacks first."""

    HEAD = auto()  # None: the stolen copy's cached outputs are reused.
    VIEW = auto()  # None, once the audit has found the view that undoes the attack.
    AUDIT = auto()  # Every query takes a new pass.
    TUNING = auto()
    TRAINING = auto()


@dataclass(frozen=True)
class Attack:
    description: str
    mount: Callable[[Theft], Pirate]
    cost: Cost = Cost.AUDIT
    # Whether it runs when no attack is named.
    usual: bool = True
    # How many licensed copies it takes, and the only form that it applies to, if there is one.
    copies: int = 1
    form: str | None = None
    # Whether it falls back on the backbone's own weights, which a whole model does not have.
    uses_backbone: bool = False

    def suits(self, form: str) -> bool:
        return self.form in (None, form) and not (self.uses_backbone and form == "model")

    def on_backbone(self) -> Self:
        return replace(self, uses_backbone=True)

    def on_request(self) -> Self:
        return replace(self, usual=False)


def editing(description: str, change: Callable[..., PromptFile], **settings: Any) -> Attack:
    return Attack(description, lambda theft: theft.serving(change(theft.file, **settings)))
