"""The files that go to a third party: a certificate, its key, a pack, and a claim's disclosure."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from sqlalchemy import select

from wvprompt.errors import ConflictError, NotFoundError
from wvprompt.evidence import pack
from wvprompt.evidence.certificate import current
from wvprompt.evidence.disclosure import Disclosure
from wvprompt.evidence.standing import moment
from wvprompt.schemas.verifier import Licensee
from wvprompt.server.http.access import Developer
from wvprompt_verifier import access, claims, licences, seals, transcripts
from wvprompt_verifier.context import Auditor, Ctx, returns_file, signer
from wvprompt_verifier.tables import AuditRow

router = APIRouter(tags=["evidence"])
_ZIP = "application/zip"


@router.get("/public-key", response_class=PlainTextResponse)
def get_public_key(context: Ctx) -> str:
    """The Ed25519 key that checks this verifier's certificates, as PEM. It needs no API key."""
    return signer(context).public_key.decode()


@router.get("/audits/{audit_id}/certificate")
def get_certificate(context: Ctx, caller: Auditor, audit_id: str) -> Response:
    """An in-toto statement in a DSSE envelope."""
    return Response(certificate(context, caller, audit_id), media_type="application/json")


@router.get("/audits/{audit_id}/evidence", **returns_file(_ZIP))
def get_evidence(context: Ctx, caller: Auditor, audit_id: str) -> Response:
    """A report that checks itself offline, the certificate, the public key and the transcript."""
    saved_as = {"Content-Disposition": f'attachment; filename="evidence-{audit_id}.zip"'}
    return Response(evidence(context, caller, audit_id), media_type=_ZIP, headers=saved_as)


@router.get("/claims/{claim_id}/disclosure", **returns_file(_ZIP))
def get_disclosure(
    context: Ctx,
    caller: Developer,
    claim_id: str,
    licensee: Licensee | None = None,
    serial: int | None = None,
) -> Response:
    """The claim and one licence's nonce, with which an expert repeats an audit. Keep it secret.

    `serial` chooses between the draws of a licensee who holds more than one.
    """
    with context.db.read() as session:
        row = access.own_claim(session, caller, claim_id)
        held = [] if licensee is None else licences.find(session, row, licensee)
        seal_nonce = seals.trained_nonce(context, session, row)
    held = [each for each in held if serial in (None, each.serial)]
    if licensee is not None and not held:
        raise NotFoundError(f"This claim has no such licence for {licensee!r}.")
    if len(held) > 1:
        draws = "; ".join(f"{each.serial}, drawn on {moment(each.drawn_at)}" for each in held)
        raise ConflictError(f"Give the serial of the draw that the certificate dates: {draws}.")
    claim = claims.load(context, claim_id)
    if not held:
        return Response(Disclosure(claim, seal_nonce=seal_nonce).to_bytes(), media_type=_ZIP)
    draw = licences.nonce_of(context, held[0]), licences.signs_of(context, held[0])
    disclosure = Disclosure.of(claim, held[0].licensee, *draw, seal_nonce)
    return Response(disclosure.to_bytes(), media_type=_ZIP)


def certificate(context: Ctx, caller: Auditor, audit_id: str) -> bytes:
    with context.db.read() as session:
        row = access.audit(session, caller, audit_id)
        if row.certificate is None:
            raise ConflictError(f"Only a finished audit has a certificate. This is {row.status}.")
    return current(row.certificate, signer(context), row.shown_form["url"])


def evidence(context: Ctx, caller: Auditor, audit_id: str) -> bytes:
    """Build an evidence pack. A grantee may have it: without the claim, it reveals no query."""
    signed = certificate(context, caller, audit_id)
    with context.db.read() as session:
        sealed = session.scalar(select(AuditRow.sealed_transcript).filter_by(id=audit_id))
    transcript = transcripts.decrypted(context, sealed) if sealed else None
    return pack.build(signed, signer(context).public_key, transcript)
