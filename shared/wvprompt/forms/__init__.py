"""The forms: a prompt's own parameters, and how they act on an image or inside the backbone.

Each form has a file of its name, whose `FORM` is the class. `base`, `pixels` and `deep` hold shared
code. Forms only call methods of the tensors that they are given, so that a prompt file can be
checked and drawn without torch.
"""

from functools import cache

from wvprompt.discovery import discover
from wvprompt.forms.base import Form


@cache
def forms() -> dict[str, type[Form]]:
    return discover(__name__, "FORM")
