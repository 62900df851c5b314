"""Mappings from a backbone's classes to a task's."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from wvprompt.formats.prompt_file import MappingName
from wvprompt.formats.recipe import Recipe
from wvprompt.prompting.mappings import blm, flm, linear, rlm
from wvprompt.prompting.mappings.tally import Tally


@dataclass(frozen=True)
class Kind:
    fit: Callable[[Tally, Recipe], dict[str, Tensor]]
    reads_data: bool = True
    # Fitted again before every epoch, from the counts of the one before.
    iterative: bool = False
    # Fitted on whole logits, triggered samples included, and then trained with the pixels.
    trained: bool = False


MAPPINGS: dict[MappingName, Kind] = {
    "rlm": Kind(rlm.fit, reads_data=False),
    "flm": Kind(flm.fit),
    "ilm": Kind(flm.fit, iterative=True),
    "blm": Kind(blm.fit, iterative=True),
    "linear": Kind(linear.fit, trained=True),
}
