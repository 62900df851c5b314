"""Lists the attacks by name, from each file's `ATTACKS`. A stack `a+b` runs b on a's result."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from wvprompt.attacks.pirate import Pirate
from wvprompt.attacks.theft import Attack, Cost, Theft
from wvprompt.discovery import discover
from wvprompt.errors import InvalidInputError
from wvprompt.formats.bundle import Bundle

ALL = "all"
USUAL_TRAINED_COPIES = 2  # Each takes minutes, so attacks that need more run only on request.
USUAL_STACKS = (
    "refit-mapping+upside-down",
    "refit-own+upside-down",
    "fine-tune+upside-down",
    "fine-tune+refit-mapping",
    "refit-mapping+fine-tune",
)


@cache
def attacks() -> dict[str, Attack]:
    found = {"none": Attack("The copy as it is", lambda theft: theft.pirate, Cost.HEAD)}
    for family in discover("wvprompt.attacks", "ATTACKS").values():
        found |= family
    return found


def choose(
    patterns: Sequence[str], skip: Sequence[str] = (), bundle: Bundle | None = None
) -> list[str]:
    """
    The names of the attacks that match, cheapest first. A pattern is the start of a name, a stack
    `a+b` of two whole names, or `all`. No pattern means the usual attacks. What matches `skip` is
    left out, even in a stack. With `bundle`, the choice suits its form and the cost of its copies.
    """
    trains_copies = bool(bundle and bundle.marking)

    def is_usual(attack: Attack) -> bool:
        return attack.usual and not (trains_copies and attack.copies > USUAL_TRAINED_COPIES)

    def cost(attack: Attack) -> Cost:
        return Cost.TUNING if trains_copies and attack.copies > 1 else attack.cost

    usual = [*(name for name, attack in attacks().items() if is_usual(attack)), *USUAL_STACKS]
    wanted = [name for pattern in patterns for name in _matching(pattern)] or usual
    skipped = {name for pattern in skip for name in _matching(pattern)}
    names = [
        name
        for name in dict.fromkeys([*attacks(), *wanted])
        if name in wanted and skipped.isdisjoint([name, *name.split("+")])
    ]
    if bundle:
        form = bundle.prompt.header.geometry.form
        unsuited = [n for n in names if not all(part.suits(form) for part in _parts(n))]
        if asked := [n for n in unsuited if n in patterns or "+" in n or unsuited == names]:
            raise InvalidInputError(f"The attack {asked[0]} does not apply to the form {form}.")
        names = [name for name in names if name not in unsuited]
    if not names:
        raise InvalidInputError("Every attack that was chosen is also skipped.")
    return sorted(names, key=lambda name: max(map(cost, _parts(name))))


def describe(name: str) -> str:
    first, *rest = (part.description for part in _parts(name))
    return ", then ".join([first, *(text[0].lower() + text[1:] for text in rest)])


def mount(name: str, theft: Theft, mounted: dict[str, Pirate]) -> Pirate:
    """Run an attack or a stack. `mounted` caches results, so a shared first attack runs once."""
    if name not in mounted:
        first, _, last = name.rpartition("+")
        start = replace(theft, pirate=mount(first, theft, mounted)) if first else theft
        mounted[name] = _parts(last)[0].mount(start)
    return mounted[name]


def _matching(pattern: str) -> list[str]:
    if pattern == ALL:
        return [*attacks(), *USUAL_STACKS]
    if "+" in pattern:
        stack = "+".join(name.strip() for name in pattern.split("+"))
        if len(_parts(stack)) > 2:
            raise InvalidInputError(f"A stack is of two attacks, and {pattern!r} has more.")
        return [stack]
    if names := [name for name in attacks() if name.startswith(pattern)]:
        return names
    raise _unknown(pattern)


def _parts(name: str) -> list[Attack]:
    try:
        return [attacks()[part] for part in name.split("+")]
    except KeyError as error:
        raise _unknown(error.args[0]) from None


def _unknown(name: str) -> InvalidInputError:
    return InvalidInputError(f"No attack is called {name!r}. There are: {', '.join(attacks())}.")
