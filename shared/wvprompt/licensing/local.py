"""Licenses and publishes copies straight from a bundle on disk."""

from collections.abc import Collection, Sequence
from datetime import date
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from wvprompt.client.provider import ProviderClient
from wvprompt.client.verifier import VerifierClient
from wvprompt.errors import ConflictError, InvalidInputError, explain
from wvprompt.files import require_writable
from wvprompt.formats.bundle import find_bundle, load_bundle
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.formats.report import CopyCheck
from wvprompt.licensing import publishing
from wvprompt.licensing.batch import Table
from wvprompt.licensing.copies import CopyFolder
from wvprompt.licensing.folder import FolderStore, read_receipts
from wvprompt.licensing.issuer import Issuer
from wvprompt.licensing.sheet import read_table
from wvprompt.progress import Progress, silent
from wvprompt.schemas.developer import PublishRequest
from wvprompt.schemas.provider import PromptVersion, Sharing
from wvprompt.schemas.verifier import ClaimInfo, Licence, LicenceChange, LicenceRequest, Reissue

M = TypeVar("M", bound=BaseModel)


def kept_licences(path: Path, digest: str, claims: list[ClaimInfo]) -> list[Licence]:
    """The receipts beside a bundle, whose claim has this digest. `claims` are the verifier's."""
    folder = (find_bundle(path) or path).with_suffix(".licences")
    return list(read_receipts(folder, digest, claims).values())


class Licensor:
    """Licenses the bundle at `path`. The first write registers its claim with `verifier`.

    Each draw's receipt is kept in a `.licences` folder beside the bundle. A verifier that has lost
    draws or changes gets them back before that first write. Trained copies are kept there too, and
    `progress` gets updates while one is trained.
    """

    def __init__(
        self, path: str | Path, verifier: VerifierClient, progress: Progress = silent
    ) -> None:
        self.bundle, self.verifier, self._progress = load_bundle(path), verifier, progress
        self.account = verifier.whoami().account
        if self.bundle.claim is None:
            raise ConflictError("This prompt has neither mark, so there is nothing to claim.")
        self.copies = CopyFolder(self.bundle, Path(path))
        self._folder = FolderStore(Path(path), self.bundle.claim, verifier)
        self._issuer = Issuer(verifier, self._folder)
        self.name, self.protected = self._folder.name, self.bundle.report.protected

    @property
    def registered(self) -> ClaimInfo | None:
        """The claim, if the verifier has it. This registers nothing."""
        return self._folder.find_claim(self.verifier)

    def require_registered(self) -> ClaimInfo:
        return self._issuer.require_registered()

    @property
    def claim(self) -> ClaimInfo:
        """The claim, with which to start an audit. This registers it if it is new."""
        return self.verifier.claim(self._issuer.claim_id)

    def import_receipts(self) -> list[Licence]:
        """Exchange receipts with the verifier, and return the licences that it had lost."""
        return self._issuer.import_receipts()

    def license(
        self,
        licensee: str | None = None,
        urls: Sequence[str] = (),
        *,
        distinct: bool = False,
        reference: str | None = None,
        expires_at: date | str | None = None,
        confirm: bool = False,
    ) -> tuple[Licence, PromptFile]:
        """Issue a licence, by default to you, and return it with its copy. A repeat adds `urls`.

        `distinct` accepts a new licensee whose name is much like another's. `confirm` lets a
        repeat overwrite the licence's terms.
        """
        name = self.account if licensee is None else licensee
        terms = {"distinct": distinct, "reference": reference, "expires_at": expires_at}
        request = self._request(LicenceRequest, licensee=name, urls=urls, confirm=confirm, **terms)
        self._require_copy_for(request.licensee)
        licence = self._issuer.license(request)
        return licence, self.copy(licence)

    def license_table(
        self,
        table: bytes,
        *,
        ignore: Collection[str] = (),
        keep_existing: bool = False,
        confirm: bool = False,
    ) -> list[Licence]:
        """License each row of a CSV, or none if any is faulty. The columns in `ignore` are skipped.

        A row that would overwrite a licence's terms is refused. Set `confirm` to overwrite them, or
        `keep_existing` to leave them as they are.
        """
        self._require_code()
        rows = read_table(table, ignore)
        return self._issuer.license_all(rows, keep_existing=keep_existing, confirm=confirm)

    def license_all(
        self,
        requests: Sequence[LicenceRequest],
        *,
        keep_existing: bool = False,
        confirm: bool = False,
    ) -> list[Licence]:
        """License each request, such as those of `read_licensees`. See `license_table`."""
        self._require_code()
        rows = Table(list(requests))
        return self._issuer.license_all(rows, keep_existing=keep_existing, confirm=confirm)

    def licences(self) -> list[Licence]:
        """This prompt's licences at the verifier, oldest first."""
        held = self.verifier.licences(claim.id) if (claim := self.registered) else ()
        return sorted(held, key=lambda licence: licence.serial)

    def copy(self, licence: Licence) -> PromptFile:
        """Return the licence's copy. The first call may train for minutes; later ones reuse it."""
        return self.copies.get(licence.signs, self._progress)

    def check(self, licence: Licence) -> CopyCheck | None:
        """The measurements of a trained copy, or None until it is made."""
        return self.copies.check(licence.signs)

    def change(self, licensee: str, **changes: object) -> Licence:
        """Apply `changes` (see `schemas.verifier.Amendment`), such as `revoked=True`."""
        return self._issuer.change(self._request(LicenceChange, licensee=licensee, **changes))

    def reissue(self, previous: "Licensor") -> Reissue:
        """License this version to each licensee of `previous` whose licence is in force."""
        self._require_code()
        return self._issuer.reissue(previous._issuer)

    def publish(
        self,
        provider: ProviderClient,
        task: str,
        licensee: str | None = None,
        *,
        distinct: bool = False,
        change_classes: bool = False,
        sharing: Sharing | None = None,
        confirm: bool = False,
    ) -> tuple[Licence, PromptVersion]:
        """Add the URL of `task` to the licence, and serve the licensee's copy there.

        `confirm` lets the copy replace another licensee's at a live task.
        """
        options = {"distinct": distinct, "change_classes": change_classes, "sharing": sharing}
        request = self._request(
            PublishRequest, task=task, licensee=licensee, confirm=confirm, **options
        )
        self._require_copy_for(request.licensee or self.account)
        header = self.bundle.prompt.header
        return publishing.publish(self._issuer, provider, request, self.account, header, self.copy)

    def _require_copy_for(self, licensee: str) -> None:
        """Raise before a draw if the copy needs training, which the light install cannot do."""
        own = (licence for licence in self._folder.kept() if licence.licensee == licensee)
        if not any(self.check(licence) for licence in own):
            self.copies.require_trainer()

    def _request(self, model: type[M], **fields: object) -> M:
        self._require_code()
        try:
            return model(**fields)
        except ValidationError as error:
            raise InvalidInputError(explain(error)) from None

    def _require_code(self) -> None:
        """Raise before a draw if there is no licence code, or no receipt could be written."""
        if not self.bundle.bits:
            raise ConflictError(
                "This prompt has no licence code, so no copy of it could be traced. "
                "Embed one with `wvprompt train DATA --from FILE --out NEW`."
            )
        # The folder itself is made only with the first receipt, so a refusal leaves none.
        folder = self._folder.path
        require_writable(folder / "receipt" if folder.exists() else folder)
