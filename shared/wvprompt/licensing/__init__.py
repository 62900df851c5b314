"""Licensing and publishing copies. Only training a copy needs torch.

The rules are in `issuer` (claims, draws and receipts), `batch` (what is refused before a draw) and
`publishing`. The developer service applies them to the bundles that it stores. `local.Licensor`
applies them to a bundle on disk, with its receipts in a `folder` and its trained `copies` beside
them. `sheet` and `days` read a CSV table of licensees.
"""

from wvprompt.formats.bundle import find_bundle, load_bundle
from wvprompt.licensing.local import Licensor
from wvprompt.licensing.sheet import read_licensees

__all__ = ["Licensor", "find_bundle", "load_bundle", "read_licensees"]
