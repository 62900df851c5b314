"""How an owner deals with a verifier and a provider, wherever its receipts are kept."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from wvprompt.audit.urls import to_list
from wvprompt.client.provider import ProviderClient
from wvprompt.client.verifier import VerifierClient
from wvprompt.errors import ConflictError, WvpromptError
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.schemas.developer import PublishRequest
from wvprompt.schemas.provider import PromptVersion
from wvprompt.schemas.verifier import Licence, LicenceRequest, refuse_lookalike

log = logging.getLogger(__name__)


class Receipts(Protocol):
    """One prompt's licences, from every verifier that it has had."""

    def kept(self) -> list[Licence]: ...

    def keep(self, licence: Licence) -> None: ...


@dataclass(frozen=True)
class Issuer:
    """A claim's id differs for each verifier and account, so it tells who drew a licence."""

    verifier: VerifierClient
    claim_id: str
    receipts: Receipts

    def hand_back(self, *, adopt: bool = False) -> None:
        """Give the verifier each draw and URL that it has lost, and confirm the rest.

        URLs that were added elsewhere are kept and, with `adopt`, so are licences. That is for
        one who looks often, since a list that is out of date would be confirmed as whole.
        """
        kept = self.receipts.kept()
        ours = [licence for licence in kept if licence.claim == self.claim_id]
        listed = self.verifier.licences(self.claim_id) if ours or adopt else ()
        theirs, urls = {licence.licensee: licence for licence in listed}, _urls_of(kept)
        # Lost draws go first, because audits wait only until the others are confirmed.
        for licence in sorted(ours, key=lambda ours: (ours.licensee in theirs, ours.serial)):
            held, wanted = theirs.get(licence.licensee), urls[licence.licensee]
            if held and held.confirmed and set(wanted) <= set(held.urls):
                if held.urls != licence.urls:
                    self.receipts.keep(held)
                continue
            try:
                self.receipts.keep(self.verifier.restore(self.claim_id, licence.receipt, wanted))
            except ConflictError as error:
                log.warning("A lost licence of claim %s cannot go back: %s", self.claim_id, error)
        known = {licence.licensee for licence in ours}
        for licence in theirs.values():
            if adopt and licence.confirmed and licence.licensee not in known:
                self.receipts.keep(licence)

    def has_drawn(self, licensee: str) -> bool:
        return any(held.licensee == licensee for held in self.verifier.licences(self.claim_id))

    def license(self, request: LicenceRequest) -> Licence:
        """A licensee of an earlier verifier gets a new draw, for the same URLs.

        No verifier can take another's draws: an owner could then choose signs that frame an API.
        """
        kept, name = self.receipts.kept(), request.licensee
        own = [licence for licence in kept if licence.licensee == name]
        if not (own or request.distinct):
            try:  # The verifier checks too, but may have lost a name, or never had it.
                refuse_lookalike(name, (licence.licensee for licence in kept))
            except ConflictError:
                if not self.has_drawn(name):
                    raise
        licence = next((licence for licence in own if licence.claim == self.claim_id), None)
        if licence is None:
            distinct = request.distinct or bool(own)
            licence = self.verifier.license(self.claim_id, name, request.urls, distinct=distinct)
        if own:
            # By its receipt: a verifier restored from a backup must not draw this licence anew.
            urls = to_list([*_urls_of(own)[name], *request.urls])
            licence = self.verifier.restore(self.claim_id, licence.receipt, urls)
        self.receipts.keep(licence)
        return licence

    def publish(
        self,
        provider: ProviderClient,
        request: PublishRequest,
        account: str,
        copy: Callable[[list[int]], PromptFile],
        idempotency_key: str | None = None,
    ) -> tuple[Licence, PromptVersion]:
        """A URL is never taken off a licence, and a live task must be on one. So, in this order:

        1. The provider stores the copy without serving it, which makes the task's name ours.
        2. The verifier lists the task's URL.
        3. The task goes live.
        """
        name = request.licensee or account
        licence = self.license(LicenceRequest(licensee=name, distinct=request.distinct))
        version = provider.publish(  # 1
            request.task,
            copy(licence.signs).to_bytes(),
            activate=False,
            change_classes=request.change_classes,
            idempotency_key=idempotency_key,
        )
        url = provider.classify_url(version.task)
        try:
            licence = self.license(LicenceRequest(licensee=name, urls=[url]))  # 2
        except BaseException:
            if version.staged:
                with suppress(WvpromptError):
                    provider.delete_prompt(version.id)
            raise
        return licence, provider.activate(version.id)  # 3


def _urls_of(licences: Iterable[Licence]) -> dict[str, list[str]]:
    urls = defaultdict[str, list[str]](list)
    for licence in licences:
        urls[licence.licensee] += licence.urls
    return {licensee: to_list(listed) for licensee, listed in urls.items()}
