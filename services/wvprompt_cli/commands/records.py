"""`wvprompt claims` and `licences`: what a verifier holds, and changes to it."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option, confirm

import wvprompt
from wvprompt.errors import NotFoundError, WvpromptError, unconfirmed
from wvprompt_cli import terms
from wvprompt_cli.commands.licensing import Expires, Reference
from wvprompt_cli.connecting import Developer, Verifier
from wvprompt_cli.options import AsJson, Claim, subcommands
from wvprompt_cli.output import print_json, print_table, say, show, when

if TYPE_CHECKING:
    from wvprompt.schemas.verifier import Licence

Licensee = Annotated[str, Argument(help="The licensee's name, as the licence spells it.")]


def list_claims(verifier: Verifier, as_json: AsJson = False) -> None:
    """List your claims, and those that you may audit, newest first."""
    found = list(verifier.client.claims())
    if as_json:
        return print_json(claims=found)
    rows = [(c.id, c.name, c.owner, c.licences, when(c.registered_at), c.replaces) for c in found]
    print_table(["id", "name", "owner", "licences", "registered", "replaces"], rows)


def name_claim(
    claim: Claim,
    name: Annotated[str, Argument(help="The new name. Accounts with a grant see it too.")],
    verifier: Verifier,
    as_json: AsJson = False,
) -> None:
    """Name a claim. Its id and its digest stay as they are."""
    owner = verifier.licensor(claim)
    named = verifier.client.name_claim(owner.claim.id if owner else claim, name)
    show(named, f'The claim {named.id} is now named "{named.name}".', as_json)


def list_licences(claim: Claim, verifier: Verifier, as_json: AsJson = False) -> None:
    """List a prompt's licences, oldest first."""
    found = _licences(verifier, verifier.registered_id(claim))
    if as_json:
        return print_json(licences=[terms.facts(each) for each in found])
    _print_licences(found)


def history(claim: Claim, licensee: Licensee, verifier: Verifier, as_json: AsJson = False) -> None:
    """Show a licence and its history."""
    if not (licence := terms.held_by(licensee, _licences(verifier, verifier.registered_id(claim)))):
        raise NotFoundError(f'"{licensee}" has no licence under this claim.')
    _show(licence, as_json)


@dataclass
class Change:
    """What each command that changes a licence takes."""

    claim: Claim
    licensee: Licensee
    note: Annotated[str | None, Option(help="The reason, for your own record.")] = None
    this_version: Annotated[
        bool, Option("--this-version", help="Leave the licensee's other versions as they are.")
    ] = False
    as_json: AsJson = False

    def make(self, verifier: Verifier, **changes: object) -> None:
        changes |= {"note": self.note, "this_version": self.this_version}
        if owner := verifier.licensor(self.claim):  # It keeps the new receipt beside the bundle.
            licence = owner.change(self.licensee, **changes)
        else:
            licence = verifier.client.change_licence(self.claim, self.licensee, **changes)
        _show(licence, self.as_json)


def revoke(change: Change, verifier: Verifier) -> None:
    """End a customer's licences of every version. Copies stay traceable, and past use licensed."""
    change.make(verifier, revoked=True)


def reinstate(change: Change, verifier: Verifier) -> None:
    """Put a revoked licence back in force. Its expiry stays as it is."""
    change.make(verifier, revoked=False)


def amend(
    change: Change,
    verifier: Verifier,
    expires: Expires = None,
    url: Annotated[list[str] | None, Option(help="A URL to add. May be repeated.")] = None,
    withdraw: Annotated[
        list[str] | None, Option(metavar="URL", help="A URL to withdraw. May be repeated.")
    ] = None,
    reference: Reference = None,
) -> None:
    """Change a licence's expiry, URLs or reference."""
    if not (expires or url or withdraw) and reference is None:
        raise BadParameter("Give --expires, --url, --withdraw or --reference.")
    urls = {"add_urls": url or [], "withdraw_urls": withdraw or []}
    change.make(verifier, expires_at=expires, reference=reference, **urls)


def import_receipts(
    verifier: Verifier,
    developer: Developer,
    files: Annotated[
        list[Path] | None,
        Argument(help="Prompt files or bundles. With none, your prompts at the developer service."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Give a restored verifier the licences and changes that it lost, from your receipts."""
    from wvprompt.schemas.verifier import Imported

    if files:
        owners = [wvprompt.Licensor(file, verifier.client) for file in files]
        done = Imported(licences=sum(len(owner.import_receipts()) for owner in owners))
    else:
        done = developer.client.import_receipts()
    if done.problems:
        raise WvpromptError("\n".join(["These prompts were not imported.", *done.problems]))
    if as_json:
        return print_json(done)
    say(f"Licences that the verifier lacked, wholly or in part, and now has: {done.licences:,}.")
    say("After a restore, run `wvprompt licences confirm` once all your receipts are in.")


def confirm_record(
    verifier: Verifier,
    yes: Annotated[bool, Option("--yes", help="Confirm them without being asked.")] = False,
    as_json: AsJson = False,
) -> None:
    """After a restore, review and confirm your licences, so that audits judge by them again."""
    record, account = verifier.client.record(), verifier.client.whoami().account
    if not record.confirmed:
        for claim in [] if as_json else verifier.client.claims():
            if claim.owner == account:
                say(f"{claim.name or 'Unnamed'} ({claim.id})")
                _print_licences(_licences(verifier, claim.id))
        effect = (
            "Audits would call any use that your licences do not now allow unlicensed. First "
            "import your receipts, and make again any change that is still missing."
        )
        can_ask = sys.stdin.isatty() and not as_json
        if not (yes or (can_ask and confirm(f"{effect} Are these licences right?"))):
            raise unconfirmed(effect)
        record = verifier.client.confirm_record(record.revision)
    show(record, "Your record is confirmed, and audits judge by it.", as_json)


def _licences(verifier: Verifier, claim_id: str | None) -> list["Licence"]:
    found = verifier.client.licences(claim_id) if claim_id else ()
    return sorted(found, key=lambda licence: licence.serial)


def _print_licences(found: list["Licence"]) -> None:
    rows = [(e.serial, e.licensee, e.reference, terms.status(e), " ".join(e.urls)) for e in found]
    print_table(["serial", "licensee", "reference", "status", "URLs"], rows)
    if doubtful := sum(not each.confirmed for each in found):
        say(f"Perhaps out of date after a restore, until `licences confirm`: {doubtful}.")


def _show(licence: "Licence", as_json: bool) -> None:
    if as_json:
        return print_json(**terms.facts(licence))
    say(f'The licence of "{licence.licensee}" is {terms.status(licence)}.')
    for url in licence.urls:
        say(f"It lists {url}")
    if licence.also_changed:
        say(f"The change also reached their other versions: {', '.join(licence.also_changed)}.")
    say()
    entries = [(when(entry.at), entry.in_words(), entry.note or "") for entry in licence.history]
    print_table(["when", "entry", "note"], [(when(licence.drawn_at), "Drawn", ""), *entries])


claims = subcommands("List and name claims.", {"list": list_claims, "name": name_claim})
licences = subcommands(
    "List, revoke, renew and change licences.",
    {
        "list": list_licences,
        "show": history,
        "revoke": revoke,
        "reinstate": reinstate,
        "change": amend,
        "import": import_receipts,
        "confirm": confirm_record,
    },
)
