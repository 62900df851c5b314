"""`wvprompt license` and `wvprompt publish`: the two ways in which a copy leaves its owner."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from wvprompt.errors import InvalidInputError
from wvprompt_cli.options import DEFAULT_HOME, AsJson, DeveloperUrl, Home, ProviderUrl, VerifierUrl
from wvprompt_cli.output import note, print_json, say
from wvprompt_cli.reading import read_bytes

if TYPE_CHECKING:
    from wvprompt.formats.prompt_file import PromptFile
    from wvprompt.schemas.developer import LicenceInfo
    from wvprompt.schemas.verifier import Licence

Source = Annotated[
    str, Argument(help="A prompt file, its bundle, or a prompt's id at the developer service.")
]
Distinct = Annotated[
    bool, Option("--distinct", help="Insist on a new licensee whose name is much like another's.")
]
_SHOWN = {"claim", "licensee", "serial", "urls", "drawn_at"}


def local_file(given: str) -> Path | None:
    """None for the id of something that a service holds."""
    if Path(given).is_file():
        return Path(given)
    if re.fullmatch("[0-9a-f]{24}", given):
        return None
    raise InvalidInputError(f"There is no file at {given!r}, and it is not an id.")


def license_prompt(
    prompt: Source,
    licensee: Annotated[str, Argument(help="Who gets the copy. An audit names them.")],
    out: Annotated[Path, Option(dir_okay=False, help="The copy to write.")],
    url: Annotated[
        list[str] | None, Option(help="Where the copy may be served. May be repeated.")
    ] = None,
    distinct: Distinct = False,
    home: Home = DEFAULT_HOME,
    verifier_url: VerifierUrl = None,
    developer_url: DeveloperUrl = None,
    as_json: AsJson = False,
) -> None:
    """Make a licensee's own traceable copy of a prompt.

    A repeat gives the same copy, and adds any new URLs to the licence.
    """
    from wvprompt.files import require_writable, save
    from wvprompt_cli.connecting import connected

    path = local_file(prompt)
    require_writable(out)
    licence: Licence | LicenceInfo
    if path:
        from wvprompt.client.verifier import VerifierClient
        from wvprompt.licensing import Licensor

        with connected(VerifierClient, "verifier", home, verifier_url) as verifier:
            licensor = Licensor(path, verifier)
            licence, file = licensor.license(licensee, url or (), distinct=distinct)
        copy, protected = file.to_bytes(), licensor.bundle.report.protected
    else:
        from wvprompt.client.developer import DeveloperClient

        with connected(DeveloperClient, "developer", home, developer_url) as developer:
            licence = developer.license(prompt, licensee, url or (), distinct=distinct)
            copy, protected = developer.download(prompt, licensee), licence.protected
    save(out, copy)
    facts = _facts(licence, protected)
    if as_json:
        return print_json({"prompt": str(out)} | facts)
    say(f'Wrote {out}, the copy licensed to "{licence.licensee}" under the claim {licence.claim}.')
    for listed in licence.urls:
        say(f"It may be served at {listed}")


def publish(
    prompt: Source,
    task: Annotated[
        str | None, Option(help="The name that clients ask for.", show_default="the file's name")
    ] = None,
    licensee: Annotated[
        str | None, Option(help="Whose copy to serve.", show_default="your own account")
    ] = None,
    distinct: Distinct = False,
    change_classes: Annotated[
        bool, Option("--change-classes", help="Replace a version that has other classes.")
    ] = False,
    home: Home = DEFAULT_HOME,
    provider_url: ProviderUrl = None,
    verifier_url: VerifierUrl = None,
    developer_url: DeveloperUrl = None,
    as_json: AsJson = False,
) -> None:
    """Serve a prompt at a provider, as a new task or a task's new version.

    With its bundle beside it, a licensed copy is served. Any other file is uploaded as it is,
    but for a rehearsal copy, which is refused.
    """
    from wvprompt.client.developer import DeveloperClient
    from wvprompt.client.provider import ProviderClient
    from wvprompt.client.verifier import VerifierClient
    from wvprompt.licensing import Licensor
    from wvprompt_cli.connecting import connected

    licence: Licence | LicenceInfo | None = None
    insisting, warning = {"distinct": distinct, "change_classes": change_classes}, None
    if (path := local_file(prompt)) is None:
        if provider_url:
            raise InvalidInputError(
                "The developer service publishes to the provider that it is connected to. "
                "For another, write a copy with `wvprompt license`, and publish that file."
            )
        with connected(DeveloperClient, "developer", home, developer_url) as developer:
            task = task or developer.prompt(prompt).name
            done = developer.publish(prompt, task, licensee, **insisting)
        task, version, url, licence = done.task, done.version, done.url, done.licence
        facts = _facts(licence, licence.protected)
    else:
        task, plain = task or path.stem, None if licensee else _without_code(path)
        with connected(ProviderClient, "provider", home, provider_url) as provider:
            if plain:
                published = provider.publish(task, plain.to_bytes(), change_classes=change_classes)
                facts, warning = None, published.warning
            else:
                with connected(VerifierClient, "verifier", home, verifier_url) as verifier:
                    licensor = Licensor(path, verifier)
                    licence, published = licensor.publish(provider, task, licensee, **insisting)
                facts = _facts(licence, licensor.bundle.report.protected)
        task, version = published.task, published.version
        url = provider.classify_url(task)

    if warning:
        note(f"Warning: {warning}")
    if as_json:
        result = {"task": task, "version": version, "url": url}
        return print_json(result | {"licence": facts, "warning": warning})
    say(f'The task "{task}" now serves version {version}, at {url}')
    if licence:
        say(f'It is the copy licensed to "{licence.licensee}" under the claim {licence.claim}.')
    else:
        say("The file was uploaded as it is, and no licence was issued.")


def _without_code(path: Path) -> "PromptFile | None":
    """The prompt file, unless a bundle can make licensed copies of it."""
    from wvprompt.formats.prompt_file import MAX_BYTES, PromptFile
    from wvprompt.licensing import find_bundle, load_bundle

    has_bundle = find_bundle(path) is not None
    if has_bundle and (load_bundle(path).code.bits or path.suffix == ".bundle"):
        return None
    # Read here, so that neither a renamed bundle nor a rehearsal copy ever leaves.
    file = PromptFile.from_bytes(read_bytes(path, MAX_BYTES))
    file.require_servable()
    return replace(file, untraceable="uncoded") if has_bundle else file


def _facts(licence: "Licence | LicenceInfo", protected: bool) -> dict[str, object]:
    """All but the signs and the receipt, which holds them."""
    if not protected:
        note("Warning: this prompt's rehearsed audit failed, so a leak may not be traceable.")
    return licence.model_dump(mode="json", include=_SHOWN) | {"protected": protected}
