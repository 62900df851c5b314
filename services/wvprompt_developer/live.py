"""Which of a prompt's copies the account's provider serves. Only the provider knows for sure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from urllib.parse import parse_qs, urlsplit

from sqlalchemy import select

from wvprompt.audit.urls import is_licensed, to_list
from wvprompt.client.provider import ProviderClient
from wvprompt.errors import NotFoundError
from wvprompt.licensing.publishing import lists
from wvprompt.schemas.developer import LiveCopies, LiveCopy, UnseenCopy
from wvprompt.schemas.provider import PromptVersion
from wvprompt.schemas.verifier import Licence
from wvprompt_developer.connections import calling, connected_urls
from wvprompt_developer.copies import digest_of
from wvprompt_developer.prompts import StoredPrompt
from wvprompt_developer.receipts import DatabaseStore
from wvprompt_developer.tables import LicenceRow, PromptRow, ProviderUrlRow


def find_live(
    prompt: StoredPrompt, *, licensee: str | None = None, quick: bool = False
) -> LiveCopies:
    """Find the tasks that serve this prompt's copies: by digest, as the provider may have moved."""
    providers, published = _published(prompt)
    holders = defaultdict[str | None, list[Licence]](list)
    for row, licence in published:
        holders[digest_of(prompt, row, licence)].append(licence)
    active = {}  # The version that answers, by the URL of each of the account's own tasks.
    if published and "provider" in connected_urls(prompt.account):
        with calling(prompt.account, ProviderClient, quick=quick) as provider:
            active = {provider.classify_url(v.task): v for v in provider.prompts() if v.active}
    present = {each.licensee: each for _, each in published if each.claim == prompt.row.claim_id}
    found = []
    for url, version in sorted(active.items(), key=lambda item: item[1].task):
        if candidates := holders.get(version.sha256):
            # Two licences of a very short code may give the same copy.
            holder = max(candidates, key=lambda each: _covers(_ever_listed(each), url))
            found.append(_live_copy(present.get(holder.licensee, holder), url, version, providers))
    # A licensed URL is `unseen` unless we know what its task serves. If a licensee's copy was not
    # made here, an unknown file there may be that copy, trained elsewhere from the same bundle.
    digests = select(LicenceRow.sha256).join(PromptRow).filter_by(account_id=prompt.account.id)
    with prompt.context.db.read() as session:
        known = set(session.scalars(digests))
    seen = [*active, *(copy.url for copy in found)]
    recognised = [url for url, version in active.items() if version.sha256 in known]
    not_made_here = {licence.licensee for licence in holders.get(None, ())}
    unseen = [
        UnseenCopy(url=url, licensee=name)
        for name, licence in present.items()
        if licensee in (None, name)
        for url, _ in _task_urls(licence.urls, providers)
        if url not in to_list(recognised if name in not_made_here else seen, licence.urls)
    ]
    items = [copy for copy in found if licensee in (None, copy.licensee)]
    return LiveCopies(items=items, next=None, unseen=unseen)


def remember_digests(prompt: StoredPrompt) -> None:
    """Store each published copy's digest, which cannot be computed once the prompt is deleted.

    The digests also tell its live copies from those of the prompt's other versions.
    """
    with suppress(NotFoundError):  # A prompt whose file is lost can be deleted too.
        for row, licence in _published(prompt)[1]:
            digest_of(prompt, row, licence)


def _published(prompt: StoredPrompt) -> tuple[list[str], list[tuple[LicenceRow, Licence]]]:
    """Each address that the account's provider has had, and the licences that ever listed one."""
    store, urls = DatabaseStore(prompt), select(ProviderUrlRow.url)
    with prompt.context.db.read() as session:
        providers = list(session.scalars(urls.filter_by(account_id=prompt.account.id)))
        kept = [(row, store.open(row)) for row in session.scalars(store.rows)]
    hosts = {urlsplit(url).hostname for url in providers}
    return providers, [
        (row, licence)
        for row, licence in kept
        if any(urlsplit(url).hostname in hosts for url in _ever_listed(licence))
    ]


def _live_copy(
    licence: Licence, url: str, version: PromptVersion, providers: list[str]
) -> LiveCopy:
    if not lists(licence, url):  # It may have been published under the provider's earlier address.
        earlier = _task_urls(licence.urls, providers)
        url = next((listed for listed, task in earlier if task == version.task), url)
    allowed = lists(licence, url) or _covers(licence.urls, url)
    return LiveCopy(
        task=version.task,
        version=version.version,
        url=url,
        licensee=licence.licensee,
        licensed=licence.status == "active" and allowed,
    )


def _task_urls(urls: Iterable[str], providers: list[str]) -> Iterator[tuple[str, str]]:
    """Yield each URL that is a task at one of the `providers`, with the task's name."""
    origins = {urlsplit(url).netloc.lower() for url in providers}
    for url in urls:
        parts = urlsplit(url)
        if parts.netloc.lower() in origins and parts.path.endswith("/classify"):
            yield from ((url, task) for task in parse_qs(parts.query).get("task", []))


def _ever_listed(licence: Licence) -> list[str]:
    return [*{*licence.urls, *(entry.url for entry in licence.history if entry.url)}]


def _covers(listed: list[str], url: str) -> bool:
    return any(is_licensed(url, each) for each in listed)
