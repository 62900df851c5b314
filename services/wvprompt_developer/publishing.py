"""Keeps the account's tasks in step with its licences: publishing, moving and taking them down."""

from functools import partial

from wvprompt.client.provider import ProviderClient
from wvprompt.errors import ConflictError, WvpromptError
from wvprompt.licensing import publishing
from wvprompt.schemas.developer import (
    ChangedLicence,
    LicenceChange,
    LiveCopy,
    Publication,
    PublishRequest,
    Reissued,
)
from wvprompt.server.http.idempotency import IdempotencyKey
from wvprompt_developer import copies
from wvprompt_developer.connections import calling, connected_urls
from wvprompt_developer.licences import licence_view
from wvprompt_developer.live import find_live, remember_digests
from wvprompt_developer.prompts import StoredPrompt
from wvprompt_developer.receipts import (
    issuing,
    known_licences,
    other_versions,
    refresh,
    refresh_all,
)


def publish(
    prompt: StoredPrompt, request: PublishRequest, once: IdempotencyKey, ask_if_new: bool = False
) -> Publication:
    account = prompt.account
    copies.require_makeable(prompt)
    with issuing(prompt) as issuer, calling(account, ProviderClient) as provider:
        licence, version = publishing.publish(
            issuer,
            provider,
            request,
            account.name,
            prompt.bundle.prompt.header,
            partial(copies.get_copy, prompt),
            idempotency_key=once.id_for(request.model_dump_json(exclude={"confirm"})),
            ask_if_new=ask_if_new,
        )
    remember_digests(prompt)
    if request.confirm:  # The task's URL may have left other prompts' licences.
        refresh_all(account)
    url, shown = provider.classify_url(version.task), licence_view(prompt, licence)
    return Publication(task=version.task, version=version.version, url=url, licence=shown)


def move_tasks(prompt: StoredPrompt, previous: StoredPrompt, reply: Reissued) -> None:
    """Serve the new version at the old one's tasks, which keep their licensees and sharing."""
    if "provider" not in connected_urls(prompt.account):
        return
    refresh(previous)
    live, known = find_live(previous).items, known_licences(prompt)
    active = [each for each in known.values() if each.status == "active"]
    allowed = {each.licensee for each in active if each.claim == prompt.row.claim_id}
    moving = [copy for copy in live if copy.licensed and copy.licensee in allowed]
    if jobs := copies.start_copies(prompt, [known[name] for name in {c.licensee for c in moving}]):
        raise copies.NotMadeYetError(jobs)
    with issuing(prompt) as issuer, calling(prompt.account, ProviderClient) as provider:
        for copy in live:
            stays, name = f"The task {copy.task!r} still serves the earlier version.", copy.licensee
            if copy not in moving:
                reply.warnings.append(f"{stays} No licence allows the new one there.")
                continue
            try:
                file = copies.get_copy(prompt, known[name])
                publishing.serve(issuer, provider, PublishRequest(task=copy.task), name, file)
                reply.published.append(copy.task)
            except WvpromptError as error:
                reply.warnings.append(f"{stays} {error}")
    remember_digests(prompt)


def unpublish(prompt: StoredPrompt, task: str) -> None:
    """Take a task down, or finish a take-down that deleted it but failed to withdraw its URL."""
    known = known_licences(prompt).values()
    copy = next((copy for copy in find_live(prompt).items if copy.task == task), None)
    if copy is None:
        with calling(prompt.account, ProviderClient) as provider:
            is_listed = any(publishing.lists(each, provider.classify_url(task)) for each in known)
            if not is_listed or any(version.active for version in provider.prompts(task)):
                raise ConflictError(f"The task {task!r} does not serve a copy of this prompt.")
    _take_down(prompt, task, copy)


def _take_down(prompt: StoredPrompt, task: str, live: LiveCopy | None) -> None:
    """Delete a task, and withdraw its URL from every licence, as anyone may now take its name."""
    with issuing(prompt) as issuer, calling(prompt.account, ProviderClient) as provider:
        issuer.import_receipts()  # Nothing is deleted unless the verifier answers.
        urls = {provider.classify_url(task)}
        if live:  # Delete it first, or an audit in between would find its copy unlicensed.
            provider.delete_task(task)
            urls.add(live.url)
        try:
            for url in urls:
                issuer.withdraw(url, "The task was taken down.")
        except WvpromptError as error:
            raise ConflictError(
                f"The task {task!r} is deleted, but its URL is still licensed, and any account may "
                f"take its name. Take it down again, or withdraw the URL. {error}"
            ) from error
    refresh_all(prompt.account)


def change_licence(prompt: StoredPrompt, change: LicenceChange) -> ChangedLicence:
    """Change a licence, and check its tasks. If the provider fails, warn, but keep the change."""
    with issuing(prompt) as issuer:
        licence = issuer.change(change)
    reply = ChangedLicence(**dict(licence_view(prompt, licence)))
    versions = [] if change.this_version else other_versions(prompt)
    reply.also_changed = [each.id for each in versions if each.row.claim_id in licence.also_changed]
    if licence.status != "active" or change.withdraw_urls:
        try:
            for version in (prompt, *versions):
                _settle_tasks(version, reply, change.take_down)
        except WvpromptError as error:
            reply.warnings.append(f"The licence is changed, but its copy may be live. {error}")
    if reply.taken_down:  # Taking the tasks down has withdrawn their URLs from the licence.
        after = licence_view(prompt, known_licences(prompt)[licence.licensee])
        reply.urls, reply.history = after.urls, after.history
    reply.warnings = list(dict.fromkeys(reply.warnings))
    return reply


def _settle_tasks(prompt: StoredPrompt, reply: ChangedLicence, take_down: bool) -> None:
    """Take down, or warn of, each task that now serves the licensee's copy without a licence."""
    found = find_live(prompt, licensee=reply.licensee)
    for copy in (copy for copy in found.items if not copy.licensed):
        if not take_down:
            reply.warnings.append(
                f"Your task {copy.task!r} still serves this copy, and an audit would find it "
                "unlicensed. Take it down, or publish another copy there."
            )
            continue
        try:
            _take_down(prompt, copy.task, copy)
            reply.taken_down.append(copy.task)
        except WvpromptError as error:
            reply.warnings.append(f"Taking down {copy.task!r} failed. {error}")
    reply.warnings += [
        f"The copy may be live at {copy.url}, which your provider connection does not show."
        for copy in found.unseen
        if reply.status != "active"
    ]
