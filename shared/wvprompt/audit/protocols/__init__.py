"""How each kind of API takes an image and gives a label. Each file here adds its `Adapter`."""

from importlib import import_module
from pkgutil import iter_modules
from typing import TYPE_CHECKING, Literal

from wvprompt.audit.protocols.base import Adapter

ADAPTERS: dict[str, type[Adapter]] = {
    kind.name: kind
    for module in iter_modules(__path__)
    for kind in vars(import_module(f"{__name__}.{module.name}")).values()
    if isinstance(kind, type) and issubclass(kind, Adapter) and kind is not Adapter
}

if TYPE_CHECKING:
    Protocol = str
else:
    Protocol = Literal[tuple(ADAPTERS)]
