"""Keeps the receipts of each prompt's licences, and gives them to a verifier that lacks them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from wvprompt.client.verifier import VerifierClient
from wvprompt.errors import NotFoundError, WvpromptError
from wvprompt.licensing.issuer import Issuer, fetch_receipts
from wvprompt.schemas.verifier import ClaimInfo, Imported, Licence
from wvprompt_developer.account import Account
from wvprompt_developer.connections import calling
from wvprompt_developer.prompts import StoredPrompt
from wvprompt_developer.tables import LicenceRow, PromptRow

# Each prompt's claim, as it was when this process last fetched its receipts.
_fetched: dict[str, ClaimInfo] = {}


class DatabaseStore:
    """The `licensing.issuer.Store` of a stored prompt."""

    def __init__(self, prompt: StoredPrompt) -> None:
        self._prompt, self._context, self.name = prompt, prompt.context, prompt.row.name
        self.rows = select(LicenceRow).filter_by(prompt_id=prompt.id)

    def find_claim(self, verifier: VerifierClient) -> ClaimInfo | None:
        row, owner = self._prompt.row, verifier.whoami().account
        if row.claim_id is None:  # An uploaded bundle may have been licensed elsewhere.
            licensed = {c.digest: c for c in verifier.claims() if c.owner == owner and c.licences}
            if licensed and (found := licensed.get(self._prompt.claim_digest)):
                self._set_claim(found.id)
        with suppress(NotFoundError):
            if row.claim_id and (claim := verifier.claim(row.claim_id)).owner == owner:
                return claim
        return None

    def register(self, verifier: VerifierClient) -> ClaimInfo:
        claim = verifier.register(self._prompt.claim)
        self._set_claim(claim.id)
        return claim

    def kept(self) -> list[Licence]:
        with self._context.db.read() as session:
            return [self.open(row) for row in session.scalars(self.rows)]

    def keep(self, licence: Licence) -> None:
        with self._context.db.write() as session:
            if session.get(PromptRow, self._prompt.id, with_for_update=True) is None:
                raise NotFoundError("The prompt has been deleted.")
            if (row := self.row_of(session, licence)) is None:
                row = LicenceRow(claim_id=licence.claim, licensee=licence.licensee)
            elif not licence.supersedes(self.open(row)):
                return
            row.prompt_id = self._prompt.id
            row.sealed_licence = self._context.vault.encrypt(licence.model_dump_json().encode())
            session.add(row)

    def row_of(self, session: Session, licence: Licence) -> LicenceRow | None:
        rows = self.rows.filter_by(claim_id=licence.claim, licensee=licence.licensee)
        found = session.scalars(rows).all()
        return next((row for row in found if self.open(row).draw == licence.draw), None)

    def open(self, row: LicenceRow) -> Licence:
        return Licence.model_validate_json(self._context.vault.decrypt(row.sealed_licence))

    def _set_claim(self, claim_id: str) -> None:
        # Match the file too: a worker that lost its job may have made another prompt with this id.
        own = update(PromptRow).filter_by(id=self._prompt.id, file_key=self._prompt.row.file_key)
        with self._context.db.write() as session:
            session.execute(own.values(claim_id=claim_id))
        self._prompt.row.claim_id = claim_id


@contextmanager
def issuing(prompt: StoredPrompt) -> Iterator[Issuer]:
    """Yield an `Issuer`. It does the slow check of every receipt only if some may be lost."""
    with calling(prompt.account, VerifierClient) as verifier:
        store = DatabaseStore(prompt)
        claim = store.find_claim(verifier)
        is_whole = claim and claim.confirmed and not claim.lost
        yield Issuer(verifier, store, prompt.row.claim_id if is_whole else None)


def refresh(prompt: StoredPrompt) -> ClaimInfo | None:
    """Fetch changed receipts and return the claim, if the verifier answers. Nothing is sent."""
    if prompt.facts.report is None:
        return None
    store = DatabaseStore(prompt)
    with suppress(WvpromptError), calling(prompt.account, VerifierClient, quick=True) as verifier:
        if (claim := store.find_claim(verifier)) and _fetched.get(prompt.id) != claim:
            fetch_receipts(store, verifier.licences(claim.id))
            _fetched[prompt.id] = claim
        return claim
    return None


def known_licences(prompt: StoredPrompt) -> dict[str, Licence]:
    """Each licensee's licence, refreshed. Of several, the current verifier's first draw wins."""
    refresh(prompt)
    kept = DatabaseStore(prompt).kept()
    kept.sort(key=lambda each: (each.claim == prompt.row.claim_id, -each.serial))
    return {licence.licensee: licence for licence in kept}


def other_versions(prompt: StoredPrompt) -> list[StoredPrompt]:
    """This prompt's other versions, as the verifier records them, with their receipts refreshed."""
    claim = refresh(prompt)
    rows = prompt.account.rows(PromptRow, PromptRow.claim_id.in_(claim.versions if claim else ()))
    versions = [StoredPrompt(prompt.account, row) for row in rows]
    for version in versions:
        refresh(version)
    return versions


def refresh_all(account: Account) -> None:
    """Fetch every prompt's receipts, after a change that may have reached more than one."""
    for row in account.rows(PromptRow, PromptRow.claim_id.is_not(None)):
        refresh(StoredPrompt(account, row))


def import_all(account: Account) -> Imported:
    """Send the verifier each claim, draw and change that it lacks, even of a deleted prompt."""
    done = Imported()
    with calling(account, VerifierClient) as verifier:
        verifier.whoami()  # A verifier that is down is one error, not a problem of each prompt.
        for row in account.rows(PromptRow, PromptRow.claim_id.is_not(None)):
            issuer = Issuer(verifier, DatabaseStore(StoredPrompt(account, row)))
            try:
                done.licences += len(issuer.import_receipts())
            except WvpromptError as error:
                done.problems.append(f"{row.name}: {error}")
    return done
