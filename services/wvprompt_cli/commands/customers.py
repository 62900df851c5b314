"""`wvprompt share` and `usage`: who may use a provider's tasks, and who has used them."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from wvprompt.files import save
from wvprompt_cli.connecting import Provider
from wvprompt_cli.options import AsJson
from wvprompt_cli.output import print_json, print_table, say

Private = Annotated[bool, Option("--private", help="Let only your own account use the task.")]
Accounts = Annotated[
    list[str] | None,
    Option("--with", metavar="ACCOUNT", help="Let only you and these use it. May be repeated."),
]


def _day(text: str) -> Any:
    return Option(formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help=text)


def share(
    task: Annotated[str, Argument(help="One of your tasks at the provider.")],
    provider: Provider,
    accounts: Accounts = None,
    private: Private = False,
    everyone: Annotated[bool, Option("--everyone", help="Let every account use it.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show or set who may use a task.

    An option replaces what was set before, so name every account that is to stay.
    """
    if everyone and (private or accounts):
        raise BadParameter("--everyone does not go with --private or --with.")
    if accounts or private or everyone:
        sharing = provider.client.share(task, accounts or (), private=not everyone)
    else:
        sharing = provider.client.sharing(task)
    if as_json:
        print_json(sharing)
    elif not sharing.private:
        say(f"Every account may use {task}.")
    elif not sharing.accounts:
        say(f"Only your account may use {task}.")
    else:
        say("\n  ".join([f"Only your account and these may use {task}:", *sharing.accounts]))


def usage(
    provider: Provider,
    since: Annotated[datetime | None, _day("The first day to show, in UTC.")] = None,
    until: Annotated[datetime | None, _day("The last day to show, in UTC.")] = None,
    task: Annotated[str | None, Option(help="Show only this task.")] = None,
    totals: Annotated[bool, Option("--totals", help="Add the days up.")] = False,
    csv: Annotated[Path | None, Option(dir_okay=False, help="Write the rows to this file.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the requests and images of each key, for each task and day."""
    if csv and as_json:
        raise BadParameter("Give either --csv FILE or --json.")
    chosen: dict[str, Any] = {"task": task, "daily": not totals}
    chosen |= {"since": since and since.date(), "until": until and until.date()}
    if csv:
        save(csv, provider.client.usage_csv(**chosen))
        return say(f"Wrote {csv}.")
    rows = [row.model_dump(mode="json") for row in provider.client.usage(**chosen)]
    if as_json:
        return print_json(usage=rows)
    if not rows:
        return say("There is no use to show.")
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    cells = [[row[name] or "" for name in columns] for row in rows]
    print_table([name.replace("_", " ") for name in columns], cells)
