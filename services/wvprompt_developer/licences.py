"""Claims and licences. Apart from the owner's bundle, a prompt leaves only as a licensed copy."""

from collections.abc import Sequence
from contextlib import suppress

from sqlalchemy import Select, select

from wvprompt.client.provider import ProviderClient
from wvprompt.client.verifier import VerifierClient
from wvprompt.errors import ConflictError, WvpromptError
from wvprompt.formats.bundle import Bundle
from wvprompt.schemas.common import Page
from wvprompt.schemas.developer import LicenceInfo, PromptInfo, Publication, PublishRequest
from wvprompt.schemas.verifier import Licence
from wvprompt.server.http.idempotency import Reserver
from wvprompt.server.store.context import Context
from wvprompt.server.store.keys import Caller
from wvprompt.server.store.paging import Paging, paginate
from wvprompt_developer.connections import calling
from wvprompt_developer.prompts import find_prompt, load_bundle, prompt_view
from wvprompt_developer.settings import Settings
from wvprompt_developer.tables import LicenceRow, PromptRow, owned


def register_claim(context: Context[Settings], caller: Caller, prompt_id: str) -> PromptInfo:
    """Register the claim. Done again, it also restores each licence that the verifier has lost."""
    prompt = find_prompt(context, caller, prompt_id)
    claim = load_bundle(context, prompt).claim
    if claim is None:
        raise ConflictError("This prompt has neither mark, so there is nothing to claim.")
    with context.db.read() as session:
        issued = [_open(context, row) for row in session.scalars(_licences_of(prompt_id))]
    with calling(context, caller.account_id, "verifier", VerifierClient) as verifier:
        claim_id = verifier.register(claim).id
        for licence in issued:
            verifier.restore(claim_id, licence.receipt, licence.urls)
    with context.db.write() as session:
        prompt = owned(session, PromptRow, caller, prompt_id)
        prompt.claim_id = claim_id
    return prompt_view(prompt)


def register_ahead(context: Context[Settings], account_id: str, bundle: Bundle) -> str | None:
    """So that the first licence is quick. If this fails, that licence registers, or says why."""
    if bundle.claim:
        with (
            suppress(WvpromptError),
            calling(context, account_id, "verifier", VerifierClient) as verifier,
        ):
            return verifier.register(bundle.claim).id
    return None


def issue_licence(
    context: Context[Settings],
    caller: Caller,
    prompt_id: str,
    licensee: str | None,
    urls: Sequence[str] = (),
) -> LicenceInfo:
    return _view(*_licence(context, caller, prompt_id, licensee, urls))


def list_licences(
    context: Context[Settings], caller: Caller, prompt_id: str, paging: Paging
) -> Page[LicenceInfo]:
    with context.db.read() as session:
        prompt = prompt_view(owned(session, PromptRow, caller, prompt_id))

        def view(row: LicenceRow) -> LicenceInfo:
            return _view(prompt, _open(context, row))

        return paginate(session, _licences_of(prompt_id), LicenceRow.id, paging, view)


def licensed_copy(
    context: Context[Settings], caller: Caller, prompt_id: str, licensee: str | None
) -> bytes:
    _, licence = _licence(context, caller, prompt_id, licensee, ())
    bundle = load_bundle(context, find_prompt(context, caller, prompt_id))
    if len(licence.signs) != bundle.code.bits:
        raise ConflictError("The verifier drew a licence that does not fit this prompt's code.")
    return bundle.copy(licence.signs).to_bytes()


def publish(
    context: Context[Settings],
    caller: Caller,
    prompt_id: str,
    request: PublishRequest,
    once: Reserver,
) -> Publication:
    copy = licensed_copy(context, caller, prompt_id, request.licensee)
    idempotency_key = once.id_for(request.model_dump_json())
    with calling(context, caller.account_id, "provider", ProviderClient) as provider:
        published = provider.publish(request.task, copy, idempotency_key=idempotency_key)
        url = provider.classify_url(published.task)
    # Only now: a URL is never removed, and the task might have been another account's.
    licence = issue_licence(context, caller, prompt_id, request.licensee, [url])
    return Publication(task=published.task, version=published.version, url=url, licence=licence)


def _licence(
    context: Context[Settings],
    caller: Caller,
    prompt_id: str,
    licensee: str | None,
    urls: Sequence[str],
) -> tuple[PromptInfo, Licence]:
    """The verifier is asked only for a new licensee or a new URL."""
    prompt = prompt_view(find_prompt(context, caller, prompt_id))
    if not (prompt.report and prompt.report.code):
        raise ConflictError(
            "This prompt has no licence code, so no copy of it could be traced. "
            "Embed one, by starting a job with it as `prompt`."
        )
    if prompt.claim is None:
        prompt = register_claim(context, caller, prompt_id)
    assert prompt.claim
    licensee = licensee or caller.account
    with context.db.read() as session:
        row = session.scalar(_licences_of(prompt_id).filter_by(licensee=licensee))
    held = _open(context, row) if row else None
    if held and set(urls) <= set(held.urls):
        return prompt, held
    with calling(context, caller.account_id, "verifier", VerifierClient) as verifier:
        if held:
            # By its receipt: a verifier restored from a backup must not draw this licence anew.
            licence = verifier.restore(prompt.claim, held.receipt, [*held.urls, *urls])
        else:
            licence = verifier.license(prompt.claim, licensee, urls)
    _keep(context, caller, prompt_id, licence)
    return prompt, licence


def _keep(context: Context[Settings], caller: Caller, prompt_id: str, licence: Licence) -> None:
    with context.db.write() as session:
        owned(session, PromptRow, caller, prompt_id, lock=True)
        row = session.scalar(_licences_of(prompt_id).filter_by(licensee=licence.licensee))
        if row is None:
            row = LicenceRow(prompt_id=prompt_id, licensee=licence.licensee)
        elif len(_open(context, row).urls) > len(licence.urls):  # a later reply came first
            return
        row.sealed_licence = context.vault.seal(licence.model_dump_json().encode())
        session.add(row)


def _licences_of(prompt_id: str) -> Select[LicenceRow]:
    return select(LicenceRow).filter_by(prompt_id=prompt_id)


def _open(context: Context[Settings], row: LicenceRow) -> Licence:
    return Licence.model_validate_json(context.vault.open(row.sealed_licence))


def _view(prompt: PromptInfo, licence: Licence) -> LicenceInfo:
    assert prompt.claim
    return LicenceInfo(
        prompt=prompt.id,
        claim=prompt.claim,
        licensee=licence.licensee,
        serial=licence.serial,
        urls=licence.urls,
        protected=prompt.protected,
        drawn_at=licence.drawn_at,
    )
