"""Every attack, by name. A new one is a function in this package and a line here."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from PIL.Image import Image

from wvprompt.attacks import editing, filters, tuning
from wvprompt.attacks.pruning import prune
from wvprompt.attacks.theft import Pirate, Theft
from wvprompt.formats.prompt_file import PromptFile


@dataclass(frozen=True)
class Attack:
    description: str
    mount: Callable[[Theft], Pirate]


def _edit(description: str, change: Callable[..., PromptFile], **settings: Any) -> Attack:
    return Attack(description, lambda theft: Pirate(change(theft.file, **settings)))


def _train(description: str, train: Callable[..., PromptFile], **settings: Any) -> Attack:
    return Attack(
        description,
        lambda t: Pirate(train(t.file, t.data, t.recipe, progress=t.progress, **settings)),
    )


def _pool(count: int) -> Attack:
    return Attack(
        f"The mean of {count} licensed copies",
        lambda theft: Pirate(editing.average(theft.copies[:count])),
    )


def _front(description: str, front: Callable[[Image], Image] | None) -> Attack:
    return Attack(description, lambda theft: Pirate(theft.file, front))


ATTACKS: dict[str, Attack] = {
    "none": _front("The copy as it is", None),
    "fine-tune-third": _train("Ten epochs at a third of the rate", tuning.fine_tune, rate=1 / 3),
    "fine-tune": _train("Ten epochs at the training rate", tuning.fine_tune),
    **{
        f"prune-{way}-{percent}": _edit(
            f"{percent}% of {what} set to zero", prune, share=percent / 100, blocks=way == "block"
        )
        for way, what in (("block", "each block"), ("all", "all pixels"))
        for percent in range(10, 100, 10)
    },
    "drop-pixels": _edit("Only the mapping is kept", editing.drop_pixels),
    "noise-20": _edit("Noise at 20% of each tensor's deviation", editing.add_noise, share=0.2),
    "noise-50": _edit("Noise at 50% of each tensor's deviation", editing.add_noise, share=0.5),
    "quantise-8": _edit("Rounded to 8 bits", editing.quantise, bits=8),
    "quantise-4": _edit("Rounded to 4 bits", editing.quantise, bits=4),
    "refit-mapping": _train("The mapping is fitted again", tuning.refit_mapping),
    "second-mark": _train("Another trigger and code on top", tuning.mark_again),
    "average-2": _pool(2),
    "average-4": _pool(4),
    "distil": _train("A new prompt from the API's labels", tuning.distil),
    "jpeg-75": _front("JPEG at quality 75 in front", filters.jpeg),
    "jpeg-50": _front("JPEG at quality 50 in front", partial(filters.jpeg, quality=50)),
    "blur": _front("A blur in front", filters.blur),
    "mirror": _front("A mirror in front", filters.mirror),
    "crop": _front("A centre crop in front", filters.crop),
}
