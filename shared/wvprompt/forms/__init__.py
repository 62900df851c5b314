"""What a prompt's own parameters are, and how they meet an image. One file for each form.

A file's name is the form's name, and its `FORM` the class. Forms use only the methods of the
tensors that they are given, so that a prompt file can be checked and drawn without torch.
"""

from functools import cache

from wvprompt.discovery import discover
from wvprompt.forms.base import Form


@cache
def forms() -> dict[str, type[Form]]:
    return discover(__name__, "FORM")
