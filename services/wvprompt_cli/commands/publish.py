"""`wvprompt publish`: serve a prompt at a provider."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import wvprompt
from wvprompt.errors import InvalidInputError
from wvprompt_cli import terms
from wvprompt_cli.commands.customers import Accounts, Private
from wvprompt_cli.commands.licensing import Distinct, Yes
from wvprompt_cli.connecting import Developer, Provider, Verifier
from wvprompt_cli.options import AsJson, OwnPrompt, validated
from wvprompt_cli.output import note, print_json, progress_bar, say
from wvprompt_cli.reading import local_file, read_prompt

if TYPE_CHECKING:
    from wvprompt.schemas.provider import PromptVersion, Sharing


def publish(
    prompt: OwnPrompt,
    provider: Provider,
    verifier: Verifier,
    developer: Developer,
    task: Annotated[str | None, Option(help="The task's name, if not the prompt's.")] = None,
    licensee: Annotated[str | None, Option(help="Whose copy to serve, if not your own.")] = None,
    distinct: Distinct = False,
    change_classes: Annotated[
        bool, Option("--change-classes", help="Replace a version that has other classes.")
    ] = False,
    private: Private = False,
    accounts: Accounts = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Serve a prompt as a new task, or as a task's new version.

    For an id, or a file with its bundle, a licensed copy is served, and the task's URL is added to
    its licence. Replacing another licensee's copy needs --yes. A rehearsal copy without its bundle
    is refused, and any other file is served as it is.
    """
    from wvprompt.schemas.provider import Sharing

    sharing = validated(Sharing, accounts=accounts or []) if private or accounts else None
    options: dict[str, Any] = {"distinct": distinct, "change_classes": change_classes}
    options |= {"sharing": sharing, "confirm": yes}
    served: Any
    licence: Any = None
    check = warning = None
    if (path := local_file(prompt)) is None:
        if provider.provider_url:
            raise InvalidInputError(
                "The developer service publishes to the provider that it is connected to. "
                "For another, write a copy with `wvprompt license`, and publish that file."
            )
        info = developer.client.prompt(prompt)
        if info.trains_copies:
            note("If the copy is not made yet, this waits a few minutes for its job.")
        served = developer.client.publish(prompt, task or info.name, licensee, **options)
        licence, check, protected = served.licence, served.licence.check, served.licence.protected
    elif licensee is None and (file := _unless_licensable(path)):
        served = _upload(provider.client, task or path.stem, file, change_classes, sharing)
        if warning := served.warning:
            note(f"Warning: {warning}")
    else:
        with progress_bar() as progress:
            owner = wvprompt.Licensor(path, verifier.client, progress)
            licence, served = owner.publish(provider.client, task or path.stem, licensee, **options)
        check, protected = owner.check(licence), owner.protected
    url = provider.client.classify_url(served.task) if path else served.url

    if licence:
        terms.warn_unless(protected)
    if as_json:
        facts = licence and terms.facts(licence, check=check, protected=protected)
        where = {"task": served.task, "version": served.version, "url": url}
        return print_json(**where, licence=facts, warning=warning)
    say(f'The task "{served.task}" now serves version {served.version}, at {url}')
    say(f"It is {terms.whose(licence) if licence else 'the file as it is, with no new licence'}.")
    if check:
        say(terms.check_in_words(check))


def _unless_licensable(path: Path) -> "wvprompt.PromptFile | None":
    """Read the prompt file, or return None if its bundle can make licensed copies instead."""
    from wvprompt.formats.bundle import find_bundle

    has_bundle = find_bundle(path) is not None
    if has_bundle and (wvprompt.load_bundle(path).bits or path.suffix == ".bundle"):
        return None
    # Parse it here, so that neither a renamed bundle nor a rehearsal copy is ever uploaded.
    file = read_prompt(path)
    file.require_servable()
    return replace(file, untraceable="uncoded") if has_bundle else file


def _upload(
    provider: "wvprompt.ProviderClient",
    task: str,
    file: "wvprompt.PromptFile",
    change_classes: bool,
    sharing: "Sharing | None",
) -> "PromptVersion":
    """Serve the file as it is. With `sharing`, it goes live only once the sharing is set."""
    from wvprompt.licensing.publishing import check_task

    if sharing is None:
        return provider.publish(task, file.to_bytes(), change_classes=change_classes)
    check_task(provider, task, file.header, change_classes, sharing)
    staged = provider.publish(task, file.to_bytes(), change_classes=change_classes, activate=False)
    provider.share(staged.task, sharing.accounts)
    return provider.activate(staged.id)
