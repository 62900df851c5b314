"""Asks a verifier to draw and change one prompt's licences, and keeps their receipts."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import Protocol

from wvprompt.client.verifier import VerifierClient
from wvprompt.errors import ConflictError, InvalidInputError, NotFoundError
from wvprompt.licensing.batch import Table, check_terms
from wvprompt.schemas.verifier import (
    ClaimInfo,
    Licence,
    LicenceChange,
    LicenceRequest,
    Reissue,
    refuse_lookalike,
)

log = logging.getLogger(__name__)


class Store(Protocol):
    """Where one prompt's claim and receipts are kept: on disk, or in the developer service."""

    name: str

    def find_claim(self, verifier: VerifierClient) -> ClaimInfo | None:
        """The claim, if the verifier has it under this account. This changes nothing there."""

    def register(self, verifier: VerifierClient) -> ClaimInfo: ...

    def kept(self) -> list[Licence]:
        """The stored receipts, from every verifier that has licensed this prompt."""

    def keep(self, licence: Licence) -> None:
        """Store a receipt. It replaces a stored one only if it `supersedes` that one."""


class Issuer:
    """Issues and changes one prompt's licences at a verifier, and keeps the receipts in a `Store`.

    The first write registers the claim, and sends the verifier any receipts that it lacks. Every
    write resends its own licensee's, so that a verifier restored from a backup does not draw twice.
    A claim's id differs at each verifier, so a licence's `claim` tells which one drew it.
    """

    def __init__(self, verifier: VerifierClient, store: Store, claim_id: str | None = None) -> None:
        """`claim_id` skips the first import. Give it only if the verifier lacks no receipt."""
        self.verifier, self.store, self._claim_id = verifier, store, claim_id or ""

    @property
    def claim_id(self) -> str:
        """The claim's id at the verifier. Reading it is a write, as it may register the claim."""
        if not self._claim_id:
            self._import_all()
        return self._claim_id

    def require_registered(self) -> ClaimInfo:
        if (claim := self.store.find_claim(self.verifier)) is None:
            raise NotFoundError(
                f"This verifier has no claim of {self.store.name}, and so no licence."
            )
        return claim

    def known(self, claim: ClaimInfo | None) -> dict[str, Licence]:
        """Each licensee's licence: the verifier's under `claim`, or else the latest kept one."""
        kept = sorted(self.store.kept(), key=_last_changed)
        drawn = self.verifier.licences(claim.id) if claim else ()
        return {licence.licensee: licence for licence in (*kept, *drawn)}

    def import_receipts(self) -> list[Licence]:
        """Exchange receipts with the verifier, and return the licences that it lacked."""
        imported = self._import_all()
        fetch_receipts(self.store, self.verifier.licences(self.claim_id))
        return imported

    def license(self, request: LicenceRequest) -> Licence:
        """Draw a licence, or add to one. An ended one is refused, unless the request renews it."""
        check_terms(request, None)  # So that this refusal does not register the claim.
        return self._license(request, self.store.kept())

    def license_all(self, table: Table, *, keep_existing: bool, confirm: bool) -> list[Licence]:
        """License each row of the table, after checking them all. It is safe to repeat."""
        if self.store.find_claim(self.verifier) is None:  # A refusal must not register the claim.
            table.checked(self.known(None), None, confirm, keep_existing)
        self._import_all()
        claim = self.verifier.claim(self.claim_id)
        # The verifier refuses licensees revoked in other versions too, but only partway through.
        others = [each for version in claim.versions for each in self.verifier.licences(version)]
        allowed = {each.licensee for each in others if not each.revoked_at}
        revoked = {each.licensee: each for each in others if each.licensee not in allowed}
        requests = table.checked(revoked | self.known(claim), claim, confirm, keep_existing)
        kept = self.store.kept()
        return [
            self._license(each.model_copy(update={"distinct": True}), kept) for each in requests
        ]

    def change(self, change: LicenceChange) -> Licence:
        """Change a licence at this verifier. An earlier verifier is not told."""
        if not (kept := self.store.kept()):  # A refusal must not register the claim.
            self.require_registered()
        self._import_own(change.licensee, kept)
        asked = change.model_dump(include={*LicenceChange.model_fields})
        licence = self.verifier.change_licence(self.claim_id, **asked)
        self.store.keep(licence.model_copy(update={"also_changed": []}))
        return licence

    def reissue(self, previous: "Issuer") -> Reissue:
        """Draw a licence for each active licensee of the `previous` version. Safe to repeat."""
        self._import_all()
        previous._import_all()
        kept = previous.store.kept()
        for name, last in previous.known(previous.require_registered()).items():
            if last.claim != previous.claim_id and last.status == "active":
                previous._license(LicenceRequest(licensee=name), kept)
        done = self.verifier.reissue(self.claim_id, previous.claim_id)
        fetch_receipts(self.store, self.verifier.licences(self.claim_id))
        return done

    def withdraw(self, url: str, note: str, except_licensee: str | None = None) -> None:
        """Remove the URL from every licence, active or not, under all of the owner's claims."""
        claim_id = self.claim_id  # This first restores any licence that the verifier has lost.
        for licence in self.verifier.withdraw_url(url, note=note, except_licensee=except_licensee):
            if licence.claim == claim_id:
                self.store.keep(licence)

    def _license(self, request: LicenceRequest, kept: list[Licence]) -> Licence:
        """Issue one licence. A licensee of an earlier verifier gets a new draw, on the same terms.

        No verifier accepts another's draws: an owner could then choose signs that frame an API.
        """
        name, terms = request.licensee, request.model_dump()
        own = [licence for licence in kept if licence.licensee == name]
        if not (own or request.distinct):
            try:  # The verifier checks too, but may have lost a name, or never had it.
                refuse_lookalike(name, (licence.licensee for licence in kept))
            except ConflictError:
                if not self._has_drawn(name):
                    raise
        is_transfer = own and not self._import_own(name, own) and not self._has_drawn(name)
        if is_transfer:
            last = max(own, key=_last_changed)
            if last.status != "active" and request.expires_at is None:
                raise ConflictError(
                    f'The licence of "{name}" is {last.status} at an earlier verifier. To license '
                    'them again, give an expiry, or "never".'
                )
            terms["distinct"] = True
            terms["expires_at"] = request.expires_at or last.expires_at
            terms["reference"] = last.reference if request.reference is None else request.reference
        licence = self.verifier.license(self.claim_id, **terms)
        if is_transfer:  # Unlike `license`, this accepts URLs that an earlier release stored.
            licence = self.verifier.restore(self.claim_id, licence.receipt, last.urls)
        self.store.keep(licence)
        return licence

    def _has_drawn(self, licensee: str) -> bool:
        return any(held.licensee == licensee for held in self.verifier.licences(self.claim_id))

    def _import_all(self) -> list[Licence]:
        """Register the claim if needed, and send each draw and history entry that is missing."""
        kept = self.store.kept()  # A damaged receipt is found before anything is sent.
        if (claim := self.store.find_claim(self.verifier)) is None or claim.lost:
            claim = self.store.register(self.verifier)
        ours = [licence for licence in kept if licence.claim == claim.id]
        listed = self.verifier.licences(claim.id) if ours else ()
        theirs, imported = {licence.draw: licence for licence in listed}, []
        for licence in sorted(ours, key=lambda licence: licence.drawn_at):
            if not ((held := theirs.get(licence.draw)) and held.supersedes(licence)):
                try:
                    imported.append(self._import(licence))
                except ConflictError as error:  # The cap is reached. Its receipt still traces.
                    log.warning("The licence of %r cannot be imported: %s", licence.licensee, error)
            elif held != licence:
                self.store.keep(held)
        if self.verifier.claim(claim.id).name is None:  # A receipt may have named it just now.
            with suppress(InvalidInputError):  # Some file names are not valid claim names.
                self.verifier.name_claim(claim.id, self.store.name)
        self._claim_id = claim.id
        return imported

    def _import_own(self, licensee: str, kept: list[Licence]) -> bool:
        """Send the verifier the receipts that it issued to this licensee. False if none exist."""
        own = [each for each in kept if (each.claim, each.licensee) == (self.claim_id, licensee)]
        for licence in own:
            self._import(licence)
        return bool(own)

    def _import(self, kept: Licence) -> Licence:
        unsigned_urls = [] if kept.history else kept.urls  # First-release receipts sign no URL.
        licence = self.verifier.restore(kept.claim, kept.receipt, unsigned_urls)
        self.store.keep(licence)
        return licence


def fetch_receipts(store: Store, listed: Iterable[Licence]) -> None:
    """Store each licence that the verifier `listed`, if it is new or has changed."""
    kept = {licence.draw: licence for licence in store.kept()}
    for licence in listed:
        if kept.get(licence.draw) != licence:
            store.keep(licence)


def _last_changed(licence: Licence) -> datetime:
    return licence.history[-1].at if licence.history else licence.drawn_at
