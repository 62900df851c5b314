"""Every attack, by name. Each file of this package adds those in its own `ATTACKS`."""

from functools import cache

from wvprompt.attacks.theft import Attack, Pirate
from wvprompt.discovery import discover


@cache
def attacks() -> dict[str, Attack]:
    found = {"none": Attack("The copy as it is", lambda theft: Pirate(theft.file))}
    for family in discover("wvprompt.attacks", "ATTACKS").values():
        found |= family
    return found
