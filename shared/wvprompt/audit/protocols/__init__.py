"""How each kind of API takes an image and gives a label.

A module here adds a protocol by defining `ADAPTER`, a subclass of `base.Adapter`. `endpoint` holds
the options, and `labels`, `tensors` and `binary_tensors` are helpers.
"""

from typing import TYPE_CHECKING, Literal

from wvprompt.audit.protocols.base import Adapter
from wvprompt.discovery import discover

ADAPTERS: dict[str, type[Adapter]] = {
    kind.name: kind for kind in discover(__name__, "ADAPTER").values()
}

if TYPE_CHECKING:
    Protocol = str
else:
    Protocol = Literal[tuple(ADAPTERS)]
