"""Attacks by several licensees, who pool their copies or compare their answers."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from wvprompt.attacks.adapters import beside
from wvprompt.attacks.answering import answer
from wvprompt.attacks.pirate import UNSURE, Batch, Pirate, Scores
from wvprompt.attacks.theft import Attack, Cost, Theft
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.prompting.prompt import Prompt

MAX_COLLUDERS = 8


def average(copies: Sequence[PromptFile]) -> PromptFile:
    """Average the copies' weights, in float64 so that a tensor they share stays the same."""
    floats = [name for name, tensor in copies[0].tensors.items() if tensor.dtype.kind == "f"]
    held = {name: [c.tensors[name] for c in copies if name in c.tensors] for name in floats}
    means = {name: np.asarray(np.mean(each, 0, np.float64)) for name, each in held.items()}
    return copies[0].with_tensors(**means)


def third_class(scores: Scores, other: Scores) -> Scores:
    """Where two copies differ, give the best other class, or refuse if there is none."""
    ours, theirs = scores.argmax(1), other.argmax(1)
    classes = np.arange(other.shape[1])
    given = (classes == ours[:, None]) | (classes == theirs[:, None])
    third = np.where(given, -np.inf, other).argmax(1)
    return answer(scores, ours != theirs, third if len(classes) > 2 else UNSURE)


def minority(scores: Scores, second: Scores, third: Scores) -> Scores:
    """Give the answer that only one of three copies gave, or the first's if all three differ."""
    a, b, c = (each.argmax(1) for each in (scores, second, third))
    odd = np.where(a == b, c, np.where(a == c, b, a))
    return answer(scores, odd != a, odd)


def _pooling(count: int) -> Attack:
    def mount(theft: Theft) -> Pirate:
        others = [theft.colluder(number) for number in range(1, count)]
        if theft.file.form.rank > (rank := others[0].form.rank):  # It has a second adapter.
            others = [beside(other, theft.file.tensors["down"][:, rank:]) for other in others]
        mean = average([theft.file, *others])
        return replace(theft.pirate, file=mean, copies=max(count, theft.pirate.copies))

    return Attack(f"The mean of {count} licensed copies", mount, Cost.HEAD, copies=count)


def _comparing(description: str, count: int, decide: Callable[..., Scores]) -> Attack:
    def mount(theft: Theft) -> Pirate:
        pirate, others = theft.pirate, [Prompt(theft.colluder(n)) for n in range(1, count)]

        def rule(scores: Scores, batch: Batch) -> Scores:
            return decide(scores, *map(batch.scores, others))

        return replace(pirate, rules=(*pirate.rules, rule), copies=max(count, pirate.copies))

    return Attack(description, mount, Cost.HEAD, copies=count)


ATTACKS = {
    **{f"average-{count}": _pooling(count) for count in (2, 4, MAX_COLLUDERS)},
    "third-class": _comparing("A third class where 2 copies differ", 2, third_class),
    "minority-3": _comparing("The minority answer of 3 copies", 3, minority),
}
