"""Finds the plug-ins in a package, so that adding one takes only a new file."""

from importlib import import_module
from pkgutil import iter_modules
from typing import Any


def discover(package: str, attribute: str) -> dict[str, Any]:
    """The `attribute` of each module in `package` that has one, by the module's name."""
    names = sorted(found.name for found in iter_modules(import_module(package).__path__))
    modules = {name: import_module(f"{package}.{name}") for name in names}
    return {name: getattr(m, attribute) for name, m in modules.items() if hasattr(m, attribute)}
