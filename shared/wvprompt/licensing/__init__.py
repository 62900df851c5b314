"""Licensing and publishing copies. It needs no torch.

`Issuer` holds the rules. `Licensor` applies them to a bundle on disk, and the developer service to
the bundles that it stores.
"""

from wvprompt.licensing.local import Licensor, find_bundle, load_bundle

__all__ = ["Licensor", "find_bundle", "load_bundle"]
