"""A prompt's licences. Apart from the owner's bundle, a prompt leaves only as a licensed copy."""

from sqlalchemy import update

from wvprompt.audit.urls import to_list
from wvprompt.errors import NotFoundError
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.licensing.issuer import Issuer
from wvprompt.schemas.common import Page
from wvprompt.schemas.developer import Job, LicenceInfo, Reissued
from wvprompt.schemas.verifier import Licence, LicenceRequest
from wvprompt.server.store.paging import Paging, paginate
from wvprompt_developer import copies
from wvprompt_developer.prompts import StoredPrompt
from wvprompt_developer.receipts import DatabaseStore, issuing, known_licences, refresh
from wvprompt_developer.tables import LicenceRow, PromptRow


def list_licences(
    prompt: StoredPrompt, paging: Paging, licensee: str | None = None, search: str = ""
) -> Page[LicenceInfo]:
    refresh(prompt)
    store = DatabaseStore(prompt)
    rows = store.rows.filter_by(licensee=licensee) if licensee else store.rows
    rows = rows.where(LicenceRow.licensee.icontains(search, autoescape=True))
    with prompt.context.db.read() as session:
        page = paginate(session, rows, LicenceRow.id, paging, store.open)
    return Page(items=[licence_view(prompt, each) for each in page.items], next=page.next)


def reissue(prompt: StoredPrompt, previous: StoredPrompt) -> Reissued:
    previous.require_code()
    with issuing(prompt) as issuer:
        done = issuer.reissue(Issuer(issuer.verifier, DatabaseStore(previous)))
    with prompt.context.db.write() as session:
        session.execute(update(PromptRow).filter_by(id=prompt.id).values(replaces=previous.id))
    return Reissued(**dict(done))


def make_copies(prompt: StoredPrompt, licensees: list[str] | None) -> list[Job]:
    """Queue the missing copies. A request for several waits behind the account's other jobs."""
    known = known_licences(prompt)
    for name in licensees or ():
        licence_of(known, name).require_active()
    chosen = [known[name] for name in dict.fromkeys(licensees or known)]
    # A licence of an earlier verifier gets a new draw when it is downloaded.
    due = [each for each in chosen if each.status == "active" and each.claim == prompt.row.claim_id]
    due.sort(key=lambda licence: licence.serial)
    return copies.start_copies(prompt, due, can_wait=len(due) > 1)


def licensed_copy(prompt: StoredPrompt, licensee: str | None) -> tuple[PromptFile, list[str]]:
    """Return a licensee's copy and the parts of its file name. Only a new draw needs a verifier."""
    name, known = licensee or prompt.account.name, known_licences(prompt)
    licence = known.get(name) if name == prompt.account.name else licence_of(known, name)
    if licence is None or licence.claim != prompt.row.claim_id:
        copies.require_makeable(prompt)
        with issuing(prompt) as issuer:
            licence = issuer.license(LicenceRequest(licensee=name))
    licence.require_active()
    return copies.get_copy(prompt, licence), [prompt.row.name, name, str(licence.serial)]


def licence_of(known: dict[str, Licence], name: str) -> Licence:
    if name not in known:
        raise NotFoundError(f'"{name}" has no licence. Check the name, or issue one first.')
    return known[name]


def licence_view(prompt: StoredPrompt, licence: Licence) -> LicenceInfo:
    shown = {name: value for name, value in licence if name in LicenceInfo.model_fields}
    shown |= {"urls": to_list(licence.urls), **dict(copies.copy_state(prompt, licence))}
    protected = bool(prompt.facts.report and prompt.facts.report.protected)
    return LicenceInfo(prompt=prompt.id, protected=protected, **shown)
