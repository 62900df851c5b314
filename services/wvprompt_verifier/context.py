"""What the verifier's functions take as their first argument, and its signing key."""

from wvprompt.evidence.signing import Signer, new_private_key
from wvprompt.server.store.context import Context
from wvprompt_verifier.settings import Settings

Verifier = Context[Settings]


def signer(context: Verifier) -> Signer:
    return Signer(context.secret("signing-key", new_private_key))
