"""Licenses and publishes copies straight from a bundle on disk. It needs no torch."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from wvprompt.client.provider import ProviderClient
from wvprompt.client.verifier import VerifierClient
from wvprompt.errors import ConflictError, InvalidInputError, explain
from wvprompt.files import replacing, require_writable
from wvprompt.formats.bundle import Bundle, bundle_path
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.schemas.provider import PromptVersion
from wvprompt.schemas.verifier import ClaimInfo, Licence, LicenceRequest


class _Kept(BaseModel):
    version: Literal[1] = 1
    licence: Licence


def find_bundle(path: Path) -> Path | None:
    """`path` itself if it is a bundle, or else the bundle beside that prompt file."""
    found = path if path.suffix == ".bundle" else bundle_path(path)
    return found if found.is_file() else None


def load_bundle(path: str | Path) -> Bundle:
    """Takes the bundle's path, or that of the prompt file beside it."""
    path = Path(path)
    if (found := find_bundle(path)) is None:
        raise InvalidInputError(
            f"There is no bundle for {path}. Keep the one that training wrote beside it, or give "
            "the prompt a licence code with `wvprompt train DATA --from FILE --out NEW`."
        )
    bundle = Bundle.from_bytes(found.read_bytes())
    beside = found != path and path.is_file()
    if beside and PromptFile.from_bytes(path.read_bytes()).header != bundle.prompt.header:
        raise ConflictError(f"{found} is the bundle of another prompt than {path}. Rename one.")
    return bundle


class Licensor:
    """The owner of the bundle at `path`. Its claim is registered with `verifier` if it is new.

    Each draw's receipt is kept in a `.licences` folder beside the bundle, and is handed back to a
    verifier that has lost the draw.
    """

    def __init__(self, path: str | Path, verifier: VerifierClient) -> None:
        self.bundle = load_bundle(path)
        self.verifier = verifier
        self.account = verifier.whoami().account
        self.claim = self._register()
        found = find_bundle(Path(path))
        assert found
        issuer = _short_hash(verifier.public_key() + self.claim.id.encode())
        self._folder = found.with_suffix(".licences") / issuer
        if len(kept := sorted(self._folder.glob("*.json"))) > self.claim.licences:
            for licence in map(_read, kept):
                verifier.restore(self.claim.id, licence.receipt, licence.urls)

    def license(
        self, licensee: str | None = None, urls: Sequence[str] = ()
    ) -> tuple[Licence, PromptFile]:
        """The licence and its copy, by default your own. A repeat only adds its `urls`."""
        licence = self._draw(licensee, urls)
        return licence, self.bundle.copy(licence.signs)

    def publish(
        self, provider: ProviderClient, task: str, licensee: str | None = None
    ) -> tuple[Licence, PromptVersion]:
        """Serve the licensee's copy as `task`, and add that task's URL to the licence."""
        _, copy = self.license(licensee)
        published = provider.publish(task, copy.to_bytes())
        # Only now: a URL is never removed, and the task might have been another account's.
        return self._draw(licensee, [provider.classify_url(published.task)]), published

    def _register(self) -> ClaimInfo:
        if (claim := self.bundle.claim) is None:
            raise ConflictError("This prompt has neither mark, so there is nothing to claim.")
        # Looking is much quicker than sending the probes again.
        ours = (self.account, claim.digest())
        known = (info for info in self.verifier.claims() if (info.owner, info.digest) == ours)
        return next(known, None) or self.verifier.register(claim)

    def _draw(self, licensee: str | None, urls: Sequence[str]) -> Licence:
        if not self.bundle.code.bits:
            raise ConflictError(
                "This prompt has no licence code, so no copy of it could be traced. "
                "Embed one with `wvprompt train DATA --from FILE --out NEW`."
            )
        try:
            name = self.account if licensee is None else licensee
            request = LicenceRequest(licensee=name, urls=list(urls))
        except ValidationError as error:
            raise InvalidInputError(explain(error)) from None
        path = self._folder / f"{_short_hash(request.licensee.encode())}.json"
        require_writable(path)
        if path.exists():
            # By its receipt: a verifier restored from a backup must not draw this licence anew.
            held = _read(path)
            wanted = list(dict.fromkeys(held.urls + request.urls))
            licence = self.verifier.restore(self.claim.id, held.receipt, wanted)
        else:
            licence = self.verifier.license(self.claim.id, request.licensee, request.urls)
        with replacing(path) as file:
            file.write(_Kept(licence=licence).model_dump_json().encode())
        return licence


def _short_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


def _read(path: Path) -> Licence:
    try:
        return _Kept.model_validate_json(path.read_bytes()).licence
    except ValidationError as error:
        raise InvalidInputError(f"The receipt {path} is damaged: {explain(error)}") from None
