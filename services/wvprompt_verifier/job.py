"""An audit as a durable job: ask, write each answer down, judge and certify."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from sqlalchemy import func, select
from sqlalchemy.orm import aliased

from wvprompt.audit.asking import ask
from wvprompt.audit.paper import PaperRounds
from wvprompt.audit.rounds import Rounds, default_budget
from wvprompt.audit.sender import Sender
from wvprompt.audit.suspect import Suspect
from wvprompt.claims.claim import Claim
from wvprompt.claims.plan import Plan
from wvprompt.claims.probe_sets import least_sent
from wvprompt.evidence.bounds import DrawFacts
from wvprompt.evidence.certificate import ClaimFacts, Findings, VerifierFacts, certify
from wvprompt.evidence.transcript import TranscriptFacts
from wvprompt.evidence.verdict import for_grantee, with_standing
from wvprompt.schemas.verifier import Limits
from wvprompt.server.store.tables import now
from wvprompt_verifier import audits, claims, transcripts
from wvprompt_verifier.context import Ctx, operators_account, signer, suspects_client
from wvprompt_verifier.journal import JobOverError, StoredJournal, held_by_job
from wvprompt_verifier.licences import signs_of
from wvprompt_verifier.permissions import Permissions
from wvprompt_verifier.tables import UNFINISHED, AnswerRow, AuditRow, ClaimRow, LicenceRow, SealRow


def unfinished(context: Ctx) -> Sequence[tuple[str, int]]:
    """The id and `pauses` of each audit that should have a job now, up to a limit per account.

    An audit that wakes from a long wait joins the end of its account's queue. The audits of one
    task audit run one after another, so that together they keep to its rate.
    """
    has_no_slot = (AuditRow.status == "queued") | AuditRow.wakes_at.is_not(None)
    order = (has_no_slot, func.coalesce(AuditRow.wakes_at, AuditRow.created_at), AuditRow.id)
    place = func.row_number().over(partition_by=AuditRow.account_id, order_by=order)
    other = aliased(AuditRow)
    ahead = select(other.id).where(
        other.task_audit == AuditRow.task_audit, other.id < AuditRow.id, other.finished_at.is_(None)
    )
    is_awake = AuditRow.wakes_at.is_(None) | (AuditRow.wakes_at <= now())
    with context.db.read() as session:
        rows = select(AuditRow.id, AuditRow.pauses, place.label("place"))
        ranked = rows.where(UNFINISHED, is_awake, ~ahead.exists()).subquery()
        first = select(ranked).where(ranked.c.place <= context.settings.audits_per_account)
        return [(row.id, row.pauses) for row in session.execute(first.order_by(ranked.c.id))]


def fail(context: Ctx, audit_id: str, pauses: int, message: str) -> None:
    with context.db.write() as session:
        audits.end(session, held_by_job(audit_id, pauses), "failed", {"summary": message})


def run(context: Ctx, audit_id: str, pauses: int) -> Iterator[None]:
    with context.db.write() as session:
        rows = select(AuditRow).where(held_by_job(audit_id, pauses))
        if (audit := session.scalar(rows.with_for_update(key_share=True))) is None:
            return
        audit.status, audit.wakes_at, audit.started_at = "running", None, audit.started_at or now()
    with suppress(JobOverError):
        yield from _audit(context, audit)
    context.job_added.set()  # Another audit, or a schedule, may be waiting for this one.


def _audit(context: Ctx, audit: AuditRow) -> Iterator[None]:
    assert audit.sealed_suspect and audit.started_at
    suspect = Suspect.model_validate_json(context.vault.decrypt(audit.sealed_suspect))
    claim, limits = claims.load(context, audit.claim_id), Limits(**audit.limits)
    plan, drawn = Plan(claim, limits.m, audit.seed), _licences(context, audit)
    budget, start = limits.budget or default_budget(claim), audit.first_block
    is_paper = limits.method == "paper"
    journal = StoredJournal(context, audit, budget)
    if start is None:
        start = least_sent(claim, _times_sent(context, audit, claim)) if claim.in_steps else 0
        per_view = None if claim.in_steps else len(plan.queries)
        journal.note(
            AuditRow.first_block.is_(None),
            first_block=start,
            limits=audit.limits | {"budget": budget},
            queries_per_view=len(plan.samples) if is_paper else per_view,
        )
    # Read after the licences, since a receipt that restores one may raise the claim's ordinal.
    draws = _draw_facts(context, audit, drawn)
    signs = {key: signs_of(context, row) for key, row in drawn.items()}
    kind = PaperRounds if is_paper else Rounds
    rounds = kind(plan, signs, draws=draws, budget=budget, until=limits.until, start=start)

    with suspects_client(context) as http:
        deadline = audit.started_at.timestamp() + limits.deadline
        yield from ask(rounds, Sender(http, suspect, journal, rate=limits.rate, deadline=deadline))
    journal.note()
    _finish(context, audit, drawn, suspect.full_url, rounds)


def _times_sent(context: Ctx, audit: AuditRow, claim: Claim) -> dict[int, int]:
    """How often the claim's audits sent each code probe, or each seal probe if it has no code."""
    kind = "probe" if claim.code_bits else "seal"
    sent = select(AnswerRow.item, func.count()).join(AuditRow).group_by(AnswerRow.item)
    with context.db.read() as session:
        probes = sent.where(AuditRow.claim_id == audit.claim_id, AnswerRow.kind == kind)
        return dict(session.execute(probes).all())


def _draw_facts(context: Ctx, audit: AuditRow, drawn: Mapping[str, LicenceRow]) -> DrawFacts:
    with context.db.read() as session:
        claim = session.get_one(ClaimRow, audit.claim_id)
        seal = session.get_one(SealRow, claim.seal_id).ordinal if claim.seal_id else None
    derived = frozenset(key for key, row in drawn.items() if row.sealed_nonce)
    return DrawFacts(claim.ordinal, seal, audit.ordinal, audit.seal_ordinal, derived)


def _licences(context: Ctx, audit: AuditRow) -> dict[str, LicenceRow]:
    """The licences to test, keyed by licensee.

    A licensee's second draw is keyed by name, NUL and serial. No name holds a NUL, so none clashes.
    """
    drawn = select(LicenceRow).filter_by(claim_id=audit.claim_id).order_by(LicenceRow.serial)
    found: dict[str, LicenceRow] = {}
    with context.db.read() as session:
        for row in session.scalars(drawn.where(LicenceRow.serial <= audit.draws)):
            found[f"{row.licensee}\0{row.serial}" if row.licensee in found else row.licensee] = row
    return found


def _finish(
    context: Ctx, audit: AuditRow, licences: Mapping[str, LicenceRow], url: str, rounds: Rounds
) -> None:
    """Judge the answers, and store the outcome with its certificate and transcript."""
    permissions = Permissions(context, audit, url, now())
    with context.db.read() as session:
        claim = session.get_one(ClaimRow, audit.claim_id)
        queries = session.get_one(AuditRow, audit.id).queries
        seal = session.get_one(SealRow, claim.seal_id) if claim.seal_id else None
        count, operator = select(func.count()), operators_account(session)
        facts = ClaimFacts(
            id=claim.id,
            sha256=claim.digest,
            name=claim.name,
            classes=len(claim.classes),
            owner=claim.owner.name,
            owner_is_operator=claim.owner.name == operator,
            registered_at=claim.created_at,
            time_stamp=claim.time_stamp,
            licence_cap=claim.licence_cap,
            owners_claims=session.scalar(count.where(ClaimRow.account_id == claim.account_id)),
            audits=session.scalar(count.where(AuditRow.claim_id == claim.id)),
        )
    allowed = {key: permissions.of(row.licensee).allowed for key, row in licences.items()}
    found = rounds.outcome(queries, allowed, permissions.of(None).allowed)
    if named := licences.get(key := found.licensee or ""):
        summary = found.summary.replace(key, named.licensee)
        found = found.model_copy(update={"licensee": named.licensee, "summary": summary})
    found = with_standing(found, permissions.of(found.licensee).standing)
    outcome = found if audit.account_id == claim.account_id else for_grantee(found)
    transcript = transcripts.write(context, rounds.claim, audit.id)
    findings = Findings(
        audit=audit.id,
        claim=facts,
        suspect=audit.shown_form,
        started_at=audit.started_at,
        finished_at=now(),
        licence_drawn_at=named.drawn_at if named else None,
        seal_drawn_at=seal.drawn_at if seal else None,
        outcome=outcome,
        verifier=VerifierFacts(operator=context.settings.operator or operator),
        transcript=TranscriptFacts.of(transcript),
        labels_as_answered=True,
    )
    certified = {
        "finished_at": findings.finished_at,
        "certificate": json.dumps(certify(findings, signer(context))).encode(),
        "sealed_transcript": transcripts.encrypted(context, transcript),
    }
    with context.db.write() as session:
        result = outcome.model_dump(mode="json")
        audits.end(session, held_by_job(audit.id, audit.pauses), "done", result, **certified)
