"""`wvprompt license` and `reissue`: draw licences, and write their copies."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from wvprompt.errors import InvalidInputError
from wvprompt.files import file_name, require_new, require_writable, save
from wvprompt_cli import terms
from wvprompt_cli.connecting import Developer, Verifier
from wvprompt_cli.options import AsJson, OwnPrompt
from wvprompt_cli.output import note, print_json, print_table, progress_bar, say
from wvprompt_cli.owners import RemoteLicensor, owner_of
from wvprompt_cli.reading import local_file, read_bytes

Distinct = Annotated[
    bool, Option("--distinct", help="Accept a new licensee whose name is much like another's.")
]
Expires = Annotated[
    str | None,
    Option(metavar="DAY", help="The licence's last day in UTC (2030-12-31), a time, or never."),
]
Reference = Annotated[str | None, Option(help="Your own reference, such as a customer's number.")]
Yes = Annotated[bool, Option("--yes", help="Make the changes that were shown and refused.")]
_SKIPPED = {
    "revoked": "the licence is revoked",
    "expired": "the licence has expired",
    "unconfirmed": "the verifier was restored, and awaits `wvprompt licences confirm`",
    "lookalike": "a licensee of the new version has much the same name",
}


def license_prompt(
    prompt: OwnPrompt,
    verifier: Verifier,
    developer: Developer,
    licensee: Annotated[str | None, Argument(help="Who gets the copy. Audits name them.")] = None,
    out: Annotated[
        Path | None, Option(help="The copy to write. With --csv, a folder, or none for no copies.")
    ] = None,
    url: Annotated[
        list[str] | None, Option(help="A URL where the copy may be served. May be repeated.")
    ] = None,
    reference: Reference = None,
    expires: Expires = None,
    distinct: Distinct = False,
    csv: Annotated[
        Path | None,
        Option(help="License each row: its licensee, urls, reference and expires."),
    ] = None,
    ignore: Annotated[
        list[str] | None,
        Option(metavar="HEADING", help="With --csv, leave out this column. May be repeated."),
    ] = None,
    keep_existing: Annotated[
        bool, Option("--keep-existing", help="With --csv, change no licence that exists.")
    ] = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Make a licensee's own traceable copy of a prompt.

    With --csv, it licenses many. Repeating it gives the same copy, and adds any new URLs. A repeat
    that would overwrite a licence's terms shows the change, and needs --yes.
    """
    from wvprompt.licensing.sheet import MAX_BYTES

    if csv:
        if licensee is not None or url or reference or expires or distinct:
            raise BadParameter("With --csv, the table gives the licensees and their terms.")
        table = read_bytes(csv, MAX_BYTES)
        with progress_bar() as progress:
            _require_room(owner := owner_of(prompt, verifier, developer, progress), out)
            options = {"ignore": ignore or (), "keep_existing": keep_existing, "confirm": yes}
            copies = _write_copies(owner, owner.license_table(table, **options), out)
        return print_json(licences=copies) if as_json else _print_copies(copies)
    if licensee is None or out is None or out.is_dir():
        raise BadParameter("Give a licensee and a file as --out, or --csv and a folder.")
    if ignore or keep_existing:
        raise BadParameter("--ignore and --keep-existing go with --csv.")
    _require_writable_below(out.parent)
    with progress_bar() as progress:
        owner = owner_of(prompt, verifier, developer, progress)
        if out.exists():
            _require_same_copy(owner, licensee, out)
        asked = {"distinct": distinct, "reference": reference, "expires_at": expires}
        licence, copy = owner.license(licensee, url or (), confirm=yes, **asked)
    save(out, copy.to_bytes())
    check, protected = owner.check(licence), owner.protected
    terms.warn_unless(protected)
    if as_json:
        return print_json(**terms.facts(licence), prompt=out, check=check, protected=protected)
    say(f"Wrote {out}, {terms.whose(licence)}.")
    if check:
        say(terms.check_in_words(check))
    for listed in licence.urls:
        say(f"It may be served at {listed}")
    if licence.expires_at:
        say(f"The licence is {terms.status(licence)}.")


def reissue(
    prompt: OwnPrompt,
    previous: Annotated[str, Option("--from", help="The version before, given in the same way.")],
    verifier: Verifier,
    developer: Developer,
    out: Annotated[
        Path | None, Option(file_okay=False, help="The copies' folder. Without it, none is made.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """License a new version to the licensees of the one before.

    The terms stay the same. Revoked and expired licences are left out. It is safe to repeat.
    """
    if bool(local_file(prompt)) != bool(local_file(previous)):
        raise InvalidInputError("Give both versions as files, or both as ids of prompts.")
    with progress_bar() as progress:
        _require_room(owner := owner_of(prompt, verifier, developer, progress), out)
        done = owner.reissue(owner_of(previous, verifier, developer, progress))
        names = {*done.issued, *done.existing}
        held = [each for each in owner.licences() if each.claim == done.claim]
        in_force = [each for each in held if each.licensee in names and each.status == "active"]
        copies = _write_copies(owner, in_force, out)
    if as_json:
        return print_json(done, licences=copies)
    _print_copies(copies)
    say(f"\nNewly drawn: {len(done.issued):,}. Licensed already: {len(done.existing):,}.")
    for name, why in done.skipped.items():
        say(f'Left out "{name}", because {_SKIPPED[why]}.')


def _require_room(owner: Any, folder: Path | None) -> None:
    """Refuse before any licence is drawn, if its copy could not be made or written."""
    if folder:
        _require_writable_below(folder)
        if not isinstance(owner, RemoteLicensor):
            owner.copies.require_trainer()


def _require_writable_below(folder: Path) -> None:
    """Check that `folder` could be written, but do not make it: the command may yet be refused."""
    require_writable(next(each for each in (folder, *folder.parents) if each.exists()) / "copy")


def _require_same_copy(owner: Any, licensee: str, out: Path) -> None:
    """Refuse an existing `out`, before any draw or change, unless it is this very copy."""
    if (held := terms.held_by(licensee, owner.licences())) is None:
        require_new(out)
    elif held.status == "active":
        save(out, owner.copy(held).to_bytes())  # This raises unless the file has the same bytes.


def _write_copies(owner: Any, licences: Sequence[Any], folder: Path | None) -> list[dict[str, Any]]:
    """Write each copy into `folder`, and return its facts. With no folder, no copy is made yet."""
    if folder and isinstance(owner, RemoteLicensor):
        owner.start_copies(licences)  # So that all the service's workers make them at once.
    written = []
    for number, licence in enumerate(licences, 1):
        name, path, check = licence.licensee, None, None
        if folder:
            path = folder / file_name([owner.name, name, str(licence.serial)], "safetensors")
            save(path, owner.copy(licence).to_bytes())
            if check := owner.check(licence):
                note(f'{number} of {len(licences)}, for "{name}". {terms.check_in_words(check)}')
        written.append(terms.facts(licence, prompt=path, check=check, protected=owner.protected))
    terms.warn_unless(owner.protected)
    return written


def _print_copies(copies: Sequence[dict[str, Any]]) -> None:
    rows = [(each["licensee"], each["reference"], each["prompt"]) for each in copies]
    print_table(["licensee", "reference", "copy"], rows)
