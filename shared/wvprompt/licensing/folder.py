"""Stores the receipts of a bundle on disk in a folder beside it, with a file for each draw."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from wvprompt.claims.claim import Claim
from wvprompt.client.verifier import VerifierClient
from wvprompt.errors import InvalidInputError, explain
from wvprompt.files import overwrite
from wvprompt.schemas.verifier import ClaimInfo, Draw, Licence


class _Receipt(BaseModel):
    version: Literal[1] = 1
    licence: Licence
    # The claim's digest, which unlike its id is the same at every verifier.
    digest: str | None = None


class FolderStore:
    """The `issuer.Store` of the bundle in `bundle_file`."""

    def __init__(self, bundle_file: Path, claim: Claim, verifier: VerifierClient) -> None:
        self.path, self.name = bundle_file.with_suffix(".licences"), bundle_file.stem
        self._claim, self._digest, self._verifier = claim, claim.digest(), verifier

    def find_claim(self, verifier: VerifierClient) -> ClaimInfo | None:
        ours = (verifier.whoami().account, self._digest)
        found = next((c for c in verifier.claims() if (c.owner, c.digest) == ours), None)
        return found and verifier.claim(found.id)  # A list leaves some fields unfilled.

    def register(self, verifier: VerifierClient) -> ClaimInfo:
        return verifier.register(self._claim)

    def kept(self) -> list[Licence]:
        return [licence for files in self._files.values() for licence in files.values()]

    def keep(self, licence: Licence) -> None:
        files = self._files[licence.draw]
        name = hashlib.sha256(repr(licence.draw).encode()).hexdigest()[:24]
        for file in list(files) or [self.path / licence.claim / f"{name}.json"]:
            # Read the file again, because another process may have written a newer receipt.
            files[file] = old = _read(file).licence if file.exists() else licence
            if not file.exists() or (licence != old and licence.supersedes(old)):
                content = _Receipt(licence=licence, digest=self._digest).model_dump_json()
                overwrite(file, content.encode())
                files[file] = licence

    @cached_property
    def _files(self) -> defaultdict[Draw, dict[Path, Licence]]:
        files = defaultdict[Draw, dict[Path, Licence]](dict)
        claims = self._verifier.claims()
        for file, licence in read_receipts(self.path, self._digest, claims).items():
            files[licence.draw][file] = licence
        return files


def read_receipts(folder: Path, digest: str, claims: Iterable[ClaimInfo]) -> dict[Path, Licence]:
    """The receipts of the claim with this digest. `claims` are those that the verifier holds.

    Receipts of another bundle that once had this one's name are ignored, and left in place.
    """
    others = {claim.id for claim in claims if claim.digest != digest}
    receipts = {file: _read(file) for file in sorted(folder.glob("*/*.json"))}
    return {
        file: receipt.licence
        for file, receipt in receipts.items()
        if receipt.digest in (digest, None) and receipt.licence.claim not in others
    }


def _read(path: Path) -> _Receipt:
    try:
        return _Receipt.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise InvalidInputError(f"The receipt {path} is damaged: {explain(error)}") from None
