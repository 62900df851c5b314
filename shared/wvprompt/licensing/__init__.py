"""Licensing and publishing copies. Only training a copy needs torch.

The rules are in `issuer` (claims, draws and receipts), `batch` (checks before a draw) and
`publishing`. The developer service applies them to the bundles that it stores, and `local.Licensor`
to a bundle on disk. Beside that bundle, `folder` keeps the receipts and `copies` the trained
copies. `sheet` reads a CSV table of licensees, and `days` reads its expiry dates.
"""

from wvprompt.formats.bundle import find_bundle, load_bundle
from wvprompt.licensing.local import Licensor
from wvprompt.licensing.sheet import read_licensees

__all__ = ["Licensor", "find_bundle", "load_bundle", "read_licensees"]
