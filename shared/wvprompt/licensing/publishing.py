"""Serving a licensed copy at a provider."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from difflib import SequenceMatcher

from pydantic import ValidationError

from wvprompt.audit.urls import to_list
from wvprompt.client.provider import ProviderClient
from wvprompt.client.verifier import VerifierClient
from wvprompt.errors import InvalidInputError, NotFoundError, WvpromptError, explain, unconfirmed
from wvprompt.formats.prompt_file import Header, PromptFile
from wvprompt.licensing.batch import check_terms
from wvprompt.licensing.issuer import Issuer
from wvprompt.schemas.developer import PublishRequest
from wvprompt.schemas.provider import PromptVersion, PublishingCheck, Sharing
from wvprompt.schemas.verifier import (
    Licence,
    LicenceRequest,
    LicenceTerms,
    folded_name,
    refuse_lookalike,
)

# The similarity that suggests a typo: "Amce" to "Acme" is 0.75, "Acme Imaging" to "Bolt Imaging"
# is 0.64.
_TYPO_RATIO = 0.7
_NUMBERING = re.compile(r"\d+|\b\w$")


def publish(
    issuer: Issuer,
    provider: ProviderClient,
    request: PublishRequest,
    account: str,
    header: Header,
    get_copy: Callable[[Licence], PromptFile],
    *,
    idempotency_key: str | None = None,
    ask_if_new: bool = False,
) -> tuple[Licence, PromptVersion]:
    """License `request.licensee`, or else the owner's `account`, and serve that copy at the task.

    A draw is permanent, so every check and every question comes before the first write.
    A new licensee must be confirmed if the name may be a typo or, with `ask_if_new`, always.
    """
    name, url = request.licensee or account, provider.classify_url(request.task)
    held = issuer.known(issuer.store.find_claim(issuer.verifier))
    try:
        check_terms(LicenceRequest(licensee=name, urls=[url]), held.get(name))
    except ValidationError as error:
        raise InvalidInputError(f"No licence can list this task: {explain(error)}") from None
    if name not in held and not request.distinct:
        refuse_lookalike(name, held)
    check_task(provider, request.task, header, request.change_classes, request.sharing)

    questions, holders = [], set[str]()
    if name not in held and name != account:
        near = None if request.distinct else _nearest(name, held)
        if near or ask_if_new:
            instead = f' Did you mean "{near}"?' if near else ""
            questions.append(f'"{name}" has no licence, and would get one with no end.{instead}')
    if any(version.active for version in provider.prompts(request.task)):
        listing, users = _licensees_at(issuer.verifier, url), provider.sharing(request.task)
        holders = listing - {name}
        if request.sharing is None and users.accounts and holders - {account}:
            # One customer's accounts must not get another customer's copy.
            request = request.model_copy(update={"sharing": Sharing()})
        # No licence may list the URL although the task serves a customer's copy: the URL may have
        # been withdrawn, or be listed under the provider's earlier address.
        may_be_anothers = not listing and (name != account or users.accounts)
        if holders or may_be_anothers:
            questions.append(
                _replacement_warning(request.task, holders, name, request.sharing or users)
            )
    if questions and not request.confirm:
        raise unconfirmed("\n".join(questions))

    flags = request.model_dump(include={"distinct", "confirm"})
    licence = issuer.license(LicenceRequest(licensee=name, **flags))
    try:
        published = serve(issuer, provider, request, name, get_copy(licence), idempotency_key)
    except WvpromptError as error:
        if name not in held:
            drawn = f'The licence of "{name}" was issued before this. Publish again, or revoke it.'
            error.args = (f"{error}\n{drawn}",)
        raise
    if holders:
        issuer.withdraw(url, "The task now serves another licensee's copy.", except_licensee=name)
    return published


def check_task(
    provider: ProviderClient,
    task: str,
    header: Header,
    change_classes: bool,
    sharing: Sharing | None,
) -> None:
    """Raise what the provider would, if a file with this header were published and shared."""
    facts = header.model_dump(include={"backbone", "backbone_digest", "classes"})
    # The provider checks the task's name, and refuses it in its own words.
    asked = PublishingCheck.model_construct(
        task=task, change_classes=change_classes, sharing=sharing, **facts
    )
    with suppress(NotFoundError):  # A provider of an earlier release has no such route.
        provider.check_publishing(asked)


def serve(
    issuer: Issuer,
    provider: ProviderClient,
    request: PublishRequest,
    licensee: str,
    copy: PromptFile,
    idempotency_key: str | None = None,
) -> tuple[Licence, PromptVersion]:
    """Serve the copy, in an order that never licenses a stranger's URL or serves an unlisted one.

    1. The provider stores the copy without serving it, which reserves the task's name.
    2. The verifier lists the task's URL on the licence.
    3. The task's sharing is set, and the copy goes live.
    """
    version = provider.publish(  # 1
        request.task,
        copy.to_bytes(),
        activate=False,
        change_classes=request.change_classes,
        idempotency_key=idempotency_key,
    )
    urls = [provider.classify_url(request.task)]
    try:
        licence = issuer.license(LicenceRequest(licensee=licensee, urls=urls, confirm=True))  # 2
    except BaseException:
        if version.staged:
            with suppress(WvpromptError):
                provider.delete_prompt(version.id)
        raise
    if sharing := request.sharing:
        provider.share(version.task, sharing.accounts, private=sharing.private)  # 3
    return licence, provider.activate(version.id)


def lists(licence: LicenceTerms, url: str) -> bool:
    """Whether the licence lists this exact URL. A wildcard that covers it does not count."""
    return to_list([url], licence.urls)[0] in licence.urls


def _licensees_at(verifier: VerifierClient, url: str) -> set[str]:
    """The licensees who have this URL on a licence, under any of the owner's claims."""
    owner = verifier.whoami().account
    claims = [claim.id for claim in verifier.claims() if claim.owner == owner and claim.licences]
    licences = (licence for claim in claims for licence in verifier.licences(claim))
    return {licence.licensee for licence in licences if lists(licence, url)}


def _replacement_warning(task: str, holders: set[str], name: str, users: Sharing) -> str:
    former = " and ".join(f'"{holder}"' for holder in sorted(holders))
    now = f"licensed to {former}, who would lose its URL" if holders else "no licence lists it"
    who = ", ".join(["you", *users.accounts]) if users.private else "every account"
    return (
        f'The task "{task}" is live, and {now}. It would serve the copy of "{name}" instead.\n'
        f"It could then be used by: {who}."
    )


def _nearest(name: str, others: Iterable[str]) -> str | None:
    """The licensee whose name this may be a typo of. "Shop 2" is no typo of "Shop 1"."""
    stem = folded_name(_NUMBERING.sub("", name))
    ratios = {
        other: SequenceMatcher(a=folded_name(name), b=folded_name(other)).ratio()
        for other in others
        if folded_name(_NUMBERING.sub("", other)) != stem
    }
    best = max(ratios, key=ratios.__getitem__, default=None)
    return best if best and ratios[best] >= _TYPO_RATIO else None
