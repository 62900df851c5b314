"""How each kind of API takes an image and gives a label. A file here may add an `ADAPTER`."""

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
