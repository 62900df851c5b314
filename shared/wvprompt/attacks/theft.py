"""What a pirate starts with, and what they end up serving."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from PIL.Image import Image

from wvprompt.formats.prompt_file import PromptFile
from wvprompt.formats.recipe import Recipe
from wvprompt.progress import Progress, silent
from wvprompt.prompting.datasets import Split
from wvprompt.prompting.prompt import Prompt


@dataclass(frozen=True)
class Theft:
    # The stolen copy first, then those of the licensees who might pool theirs with it.
    copies: Sequence[PromptFile]
    # The pirate's own labelled images.
    data: Split
    recipe: Recipe
    progress: Progress = silent

    @property
    def file(self) -> PromptFile:
        return self.copies[0]


@dataclass(frozen=True)
class Pirate:
    file: PromptFile
    # What the pirate's API does to each image before the prompt sees it.
    front: Callable[[Image], Image] | None = None

    @cached_property
    def prompt(self) -> Prompt:
        return Prompt(self.file)

    def classify(self, images: Sequence[Image]) -> list[str]:
        return self.prompt.classify(list(map(self.front, images)) if self.front else images)


@dataclass(frozen=True)
class Attack:
    description: str
    mount: Callable[[Theft], Pirate]


def editing(description: str, change: Callable[..., PromptFile], **settings: Any) -> Attack:
    return Attack(description, lambda theft: Pirate(change(theft.file, **settings)))
