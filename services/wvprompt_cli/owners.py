"""Lets `license` and `reissue` treat a prompt at the developer service like a bundle on disk."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import wvprompt
from wvprompt.progress import Progress
from wvprompt_cli.connecting import Developer, Verifier
from wvprompt_cli.output import watching
from wvprompt_cli.reading import local_file

if TYPE_CHECKING:
    from wvprompt.formats.report import CopyCheck
    from wvprompt.schemas.developer import Job, LicenceInfo


def owner_of(prompt: str, verifier: Verifier, developer: Developer, progress: Progress) -> Any:
    """A `Licensor` for a file, or a `RemoteLicensor` for an id. Their licences differ in type."""
    if path := local_file(prompt):
        return wvprompt.Licensor(path, verifier.client, progress)
    return RemoteLicensor(prompt, developer.client, progress)


class RemoteLicensor:
    """The methods of `Licensor` that the commands use, for a prompt at the developer service."""

    def __init__(self, prompt: str, client: "wvprompt.DeveloperClient", progress: Progress) -> None:
        self._id, self._client, self._progress = prompt, client, progress
        info = client.prompt(prompt)
        self.name, self.protected = info.name, info.protected
        self._trains_copies = info.trains_copies

    def license(self, licensee: str, urls: Sequence[str], **terms: Any) -> tuple[Any, Any]:
        licence = self._client.license(self._id, licensee, urls, **terms)
        return licence, self.copy(licence)

    def license_table(self, table: bytes, **options: Any) -> list["LicenceInfo"]:
        return self._client.license_all(self._id, table, **options)

    def reissue(self, previous: "RemoteLicensor") -> Any:
        return self._client.reissue(self._id, previous._id)

    def licences(self) -> list["LicenceInfo"]:
        return sorted(self._client.licences(self._id), key=lambda licence: licence.serial)

    def copy(self, licence: "LicenceInfo") -> "wvprompt.PromptFile":
        for job in self.start_copies([licence]):
            self._client.wait_for_copy(job.id, watching(self._progress))
        return wvprompt.PromptFile.from_bytes(self._client.download(self._id, licence.licensee))

    def start_copies(self, licences: Sequence["LicenceInfo"]) -> list["Job"]:
        names = [licence.licensee for licence in licences]
        return self._client.make_copies(self._id, names) if names and self._trains_copies else []

    def check(self, licence: "LicenceInfo") -> "CopyCheck | None":
        held = self._client.licences(self._id, licence.licensee) if self._trains_copies else ()
        return next((e.check for e in held if e.check and e.claim == licence.claim), None)
