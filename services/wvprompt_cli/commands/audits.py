"""`wvprompt audits` and `schedules`: the audits that a verifier has run, and those it repeats."""

from typing import Annotated

from typer import Argument

from wvprompt_cli.connecting import Verifier
from wvprompt_cli.options import AsJson, subcommands
from wvprompt_cli.output import print_json, print_table, say, when
from wvprompt_cli.verdicts import verdict_of


def list_audits(
    verifier: Verifier,
    claim: Annotated[str | None, Argument(help="List only this claim's: an id or a file.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the audits that you asked for, and all that used your claims, newest first."""
    claim_id = verifier.registered_id(claim) if claim else None
    found = [] if claim and not claim_id else list(verifier.client.audits(claim_id))
    if as_json:
        return print_json(audits=found)
    rows = []
    for each in found:
        outcome = verdict_of(each) if each.verdict else each.status, each.licensee
        rows.append((each.id, when(each.created_at), each.auditor, each.suspect.url, *outcome))
    print_table(["id", "asked for", "account", "suspect", "verdict", "licensee"], rows)


def list_schedules(verifier: Verifier, as_json: AsJson = False) -> None:
    """List your schedules, and all that use your claims."""
    from wvprompt.evidence.headline import headline

    found = list(verifier.client.schedules())
    if as_json:
        return print_json(schedules=found)
    rows = []
    for each in found:
        verdict = each.latest and headline(each.latest, each.latest.names_licensee)
        next_run = when(each.next_at) if each.next_at else "stopped"
        rows.append((each.id, each.suspect.url, each.auditor, each.how_often, verdict, next_run))
    print_table(["id", "suspect", "account", "repeats", "last verdict", "next run"], rows)
    for each in found:
        for problem in filter(None, [each.stopped, each.webhook_problem]):
            say(f"{each.id}: {problem}")


def delete_schedule(
    schedule: Annotated[str, Argument(help="The schedule's id.")], verifier: Verifier
) -> None:
    """Delete a schedule and the suspect's credentials. A run under way is cancelled."""
    verifier.client.delete_schedule(schedule)
    say("The schedule is deleted. Its audits stay.")


audits = subcommands("List audits.", {"list": list_audits})
schedules = subcommands(
    "List and delete audits that repeat.", {"list": list_schedules, "delete": delete_schedule}
)
