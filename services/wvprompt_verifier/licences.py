"""Drawing and changing licences. Signs are drawn here, only for a claim that is already stored.

A draw is never replaced. A licensee can thus hold two draws under one claim, if a restore lost the
first and its receipt was imported after the second was made. Audits and changes then cover both.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

from fastapi import APIRouter
from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from wvprompt.audit.urls import identity, to_list
from wvprompt.claims.draws import new_nonce, seal_signs_from, signs_from
from wvprompt.errors import ConflictError, InvalidInputError, NotFoundError
from wvprompt.licensing.batch import require_confirmed
from wvprompt.schemas.common import Page
from wvprompt.schemas.verifier import (
    Amendment,
    ClaimInfo,
    HistoryEntry,
    Licence,
    LicenceChange,
    LicenceRequest,
    Reissue,
    ReissueRequest,
    RestoreRequest,
    Withdrawal,
    folded_name,
    refuse_lookalike,
)
from wvprompt.server.http.access import Developer
from wvprompt.server.store.paging import PagingQuery, paginate
from wvprompt.server.store.tables import now
from wvprompt_verifier import (
    access,
    claims,
    history,
    receipts,
    record_log,
    recovery,
    seals,
    versions,
)
from wvprompt_verifier.context import Ctx, signer
from wvprompt_verifier.history import Terms
from wvprompt_verifier.tables import UNFINISHED, AuditRow, ClaimRow, LicenceRow

router = APIRouter(tags=["licences"])


@router.post("/claims/{claim_id}/licences", status_code=201, name="issue_licence")
def issue(context: Ctx, caller: Developer, claim_id: str, request: LicenceRequest) -> Licence:
    """Draws the licensee's signs. Sent again, it gives the same licence, with any new URLs."""
    name = request.licensee
    with _ledger(context, caller, write=True) as ledger:
        claim = ledger.claim(claim_id)
        held = ledger.of_customer(claim, name)
        if row := next((row for row in held if row.claim_id == claim.id), None):
            require_confirmed(request, before := ledger.view(row))
            if request.expires_at not in (None, before.expires_at or "never"):
                for each in held:
                    ledger.amend(each, Amendment(expires_at=request.expires_at))
        else:
            if not request.distinct:
                names = select(LicenceRow.licensee).filter_by(claim_id=claim.id)
                refuse_lookalike(name, ledger.session.scalars(names))
            if held and all(_terms(each).revoked_at for each in held):
                raise ConflictError(
                    f'"{name}" is revoked on another version of this prompt. Reinstate them first.'
                )
            row = ledger.draw(claim, name)
        terms = request.model_dump(include={"reference", "expires_at"})
        ledger.amend(row, Amendment(add_urls=request.urls, **terms))
        licence = ledger.view(row)
        licence.require_active()  # A request for a licence that has ended must renew it.
        return licence


@router.post("/claims/{claim_id}/licences/changes", name="change_licence")
def change(context: Ctx, caller: Developer, claim_id: str, request: LicenceChange) -> Licence:
    """Revokes, reinstates or renews a customer, or changes URLs or a reference, in each version."""
    with _ledger(context, caller, write=True) as ledger:
        claim = ledger.claim(claim_id)
        held = ledger.of_customer(claim, request.licensee)
        if not (own := [row for row in held if row.claim_id == claim.id]):
            raise NotFoundError(f'"{request.licensee}" has no licence under this claim.')
        rows = own if request.this_version else held
        listed = {identity(url) for row in rows for url in _terms(row).urls}
        for url in to_list(request.withdraw_urls):
            if identity(url) not in listed:
                raise InvalidInputError(f"This licence does not list {url}")
        changed = {row.claim_id for row in rows if ledger.amend(row, request)}
        return ledger.view(own[0]).model_copy(update={"also_changed": sorted(changed - {claim.id})})


@router.post("/licences/withdrawals")
def withdraw_url(context: Ctx, caller: Developer, request: Withdrawal) -> Page[Licence]:
    """Withdraws a URL from every licence of yours that lists it, and gives those licences."""
    amendment = Amendment(withdraw_urls=[request.url], note=request.note)
    with _ledger(context, caller, write=True) as ledger:
        rows = ledger.rows(ClaimRow.account_id == caller.account_id)
        others = (row for row in rows if row.licensee != request.except_licensee)
        changed = [ledger.view(row) for row in others if ledger.amend(row, amendment)]
    return Page(items=changed, next=None)


@router.post("/claims/{claim_id}/reissue")
def reissue(context: Ctx, caller: Developer, claim_id: str, request: ReissueRequest) -> Reissue:
    """Links the claim to its previous version, and draws anew for each licence in force there.

    If the licensee already has a licence under this claim, it only gains URLs that it never had.
    """
    with _ledger(context, caller, write=True) as ledger:
        claim, previous = ledger.claim(claim_id), ledger.claim(request.previous)
        versions.link(ledger.session, claim, previous)
        old, new = ledger.by_name(previous), ledger.by_name(claim)
        others = {folded_name(name) for name in new if name not in old}
        done = Reissue(claim=claim.id, previous=previous.id)
        for name, source in old.items():
            terms = _terms(source)
            ended, is_known = terms.ended_by(now()), ledger.record.vouches_for(source.drawn_at)
            if row := new.get(name):
                done.existing.append(name)
            elif not is_known:
                done.skipped[name] = "unconfirmed"
            elif ended:
                done.skipped[name] = "revoked" if ended == "revoked" else "expired"
            elif folded_name(name) in others:
                done.skipped[name] = "lookalike"
            else:
                row = ledger.draw(claim, name)
                ledger.amend(row, Amendment(reference=terms.reference, expires_at=terms.expires_at))
                done.issued.append(name)
            if row and is_known and not ended:
                ledger.store(row, history.with_new_urls(row.entries, terms.listed(), ledger.date))
        return done


@router.post("/claims/{claim_id}/receipts", status_code=201)
def import_receipt(
    context: Ctx, caller: Developer, claim_id: str, request: RestoreRequest
) -> Licence:
    """After a restore: adds the receipt's draw and entries, if they were lost, and removes nothing.

    A receipt may be out of date, so it does not confirm your record. If it restores anything, the
    record had a gap, and you must confirm it again.
    """
    with _ledger(context, caller, write=True) as ledger:
        claim = ledger.claim(claim_id)
        receipt = receipts.checked(request.receipt, signer(context), claim)
        held = find(ledger.session, claim, receipt.licensee)
        known = next((row for row in held if signs_of(context, row) == receipt.signs), None)
        row = known or ledger.add(
            claim, receipt.licensee, receipt.signs, receipt.nonce, receipt.drawn_at
        )
        replaced = claim.replaces
        receipts.restore_claim(ledger.session, claim, receipt)
        has_grown = ledger.store(row, history.merged(row.entries, receipt.history))
        if has_grown or not known or claim.replaces != replaced:
            recovery.note_gap(ledger.session, caller.account_id)
            ledger.record = recovery.state(ledger.session, caller.account_id)
        ledger.store(row, history.with_new_urls(row.entries, request.urls, ledger.date))
        return ledger.view(row)


def get(context: Ctx, caller: Developer, claim_id: str, serial: int) -> Licence:
    with _ledger(context, caller) as ledger:
        claim = ledger.claim(claim_id)
        for row in ledger.rows(ClaimRow.id == claim.id, LicenceRow.serial == serial):
            return ledger.view(row)
    raise NotFoundError(f"This claim has no licence number {serial}.")


@router.get("/claims/{claim_id}/licences")
def list_licences(
    context: Ctx, caller: Developer, claim_id: str, paging: PagingQuery
) -> Page[Licence]:
    with _ledger(context, caller) as ledger:
        rows = select(LicenceRow).filter_by(claim_id=ledger.claim(claim_id).id)
        return paginate(ledger.session, rows, LicenceRow.id, paging, ledger.view)


def by_claim(context: Ctx, caller: Developer) -> list[tuple[ClaimInfo, list[Licence]]]:
    """Each of the caller's own claims that has licences, with its licences."""
    found = defaultdict[str, list[Licence]](list)
    with _ledger(context, caller) as ledger:
        for row in ledger.rows(ClaimRow.account_id == caller.account_id):
            found[row.claim_id].append(ledger.view(row))
    return [(claims.get(context, caller, claim_id), held) for claim_id, held in found.items()]


def find(session: Session, claim: ClaimRow, licensee: str) -> Sequence[LicenceRow]:
    rows = select(LicenceRow).filter_by(claim_id=claim.id, licensee=licensee)
    return session.scalars(rows.order_by(LicenceRow.serial)).all()


def signs_of(context: Ctx, row: LicenceRow) -> list[int]:
    signs: list[int] = json.loads(context.vault.decrypt(row.sealed_signs))
    return signs


def nonce_of(context: Ctx, row: LicenceRow) -> str | None:
    return context.vault.decrypt(row.sealed_nonce).decode() if row.sealed_nonce else None


def _terms(row: LicenceRow) -> Terms:
    return Terms.after(row.entries)


@contextmanager
def _ledger(context: Ctx, caller: Developer, *, write: bool = False) -> Iterator["_Ledger"]:
    signer(context)  # The first call may write, so it must come before the transaction.
    with record_log.writing(context, caller.account_id) if write else context.db.read() as session:
        yield _Ledger(context, session, caller)


class _Ledger:
    """One account's licences, within one transaction."""

    def __init__(self, context: Ctx, session: Session, caller: Developer) -> None:
        self.context, self.session, self.caller = context, session, caller
        self.record = recovery.state(session, caller.account_id)
        # New entries are dated after every unfinished audit's request, even if a replica with a
        # fast clock dated it. Requesting an audit takes the same lock as a write does.
        asked = select(func.max(AuditRow.created_at)).select_from(AuditRow).join(ClaimRow)
        latest = session.scalar(asked.where(UNFINISHED, ClaimRow.account_id == caller.account_id))
        self._earliest = latest + history.TICK if latest else now()

    @property
    def date(self) -> datetime:
        return max(now(), self._earliest)

    def claim(self, claim_id: str) -> ClaimRow:
        return access.own_claim(self.session, self.caller, claim_id)

    def rows(self, *conditions: ColumnElement[bool]) -> Sequence[LicenceRow]:
        rows = select(LicenceRow).join(ClaimRow).where(*conditions)
        return self.session.scalars(rows.order_by(LicenceRow.serial)).all()

    def of_customer(self, claim: ClaimRow, licensee: str) -> Sequence[LicenceRow]:
        """The licensee's licences for every version of the claim's prompt."""
        family = versions.family(self.session, claim)
        return self.rows(ClaimRow.id.in_(family), LicenceRow.licensee == licensee)

    def by_name(self, claim: ClaimRow) -> dict[str, LicenceRow]:
        found: dict[str, LicenceRow] = {}
        for row in self.rows(ClaimRow.id == claim.id):
            found.setdefault(row.licensee, row)
        return found

    def draw(self, claim: ClaimRow, licensee: str) -> LicenceRow:
        if not claim.bits + claim.seal_bits:
            raise ConflictError("This claim has no code, so a licence could not be traced.")
        nonce = new_nonce()
        signs = signs_from(claim.digest, licensee, nonce, claim.bits)
        if seal_nonce := seals.trained_nonce(self.context, self.session, claim):
            signs += seal_signs_from(claim.digest, seal_nonce, claim.seal_bits)
        return self.add(claim, licensee, signs, nonce, now())

    def add(
        self, claim: ClaimRow, licensee: str, signs: list[int], nonce: str | None, at: datetime
    ) -> LicenceRow:
        if claim.draws >= claim.licence_cap:
            raise ConflictError(
                f"This claim has issued all of its {claim.licence_cap:,} licences. "
                "Embed a new code, and register that as a new claim."
            )
        claim.draws += 1
        claim.revision += 1
        row = LicenceRow(
            claim_id=claim.id,
            serial=claim.draws,
            licensee=licensee,
            sealed_signs=self.context.vault.encrypt(json.dumps(signs).encode()),
            sealed_nonce=self.context.vault.encrypt(nonce.encode()) if nonce else None,
            history=[],
            drawn_at=at,
        )
        self.session.add(row)
        return row

    def amend(self, row: LicenceRow, amendment: Amendment) -> bool:
        return self.store(row, history.changed(row.entries, amendment, self.date))

    def store(self, row: LicenceRow, entries: Sequence[HistoryEntry]) -> bool:
        """Save the history, and say whether it has grown."""
        if has_grown := len(entries) > len(row.history):
            self.session.get_one(ClaimRow, row.claim_id).revision += 1
            row.history = [entry.model_dump(mode="json", exclude_none=True) for entry in entries]
        return has_grown

    def view(self, row: LicenceRow) -> Licence:
        claim = self.session.get_one(ClaimRow, row.claim_id)
        receipt = receipts.Receipt(
            claim=claim.id,
            registered_at=claim.created_at,
            licensee=row.licensee,
            signs=signs_of(self.context, row),
            drawn_at=row.drawn_at,
            ordinal=claim.ordinal,
            nonce=nonce_of(self.context, row),
            history=row.entries,
            name=claim.name,
            replaces=claim.replaces,
        )
        terms = Terms.after(receipt.history)
        return Licence(
            **dict(receipt),
            serial=row.serial,
            urls=terms.listed(),
            reference=terms.reference,
            expires_at=terms.expires_at,
            revoked_at=terms.revoked_at,
            confirmed=self.record.vouches_for(row.drawn_at),
            receipt=receipt.signed(signer(self.context)),
        )
