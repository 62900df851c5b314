"""What an operator does: run the services, manage keys, back up, restore and rotate."""

import signal
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option, echo

from wvprompt_cli import output, services
from wvprompt_cli.access import ACCESS_FILE, provision, sign_in_links
from wvprompt_cli.options import DEFAULT_HOME, AsJson, Home, subcommands, validated
from wvprompt_cli.output import print_json, say, show
from wvprompt_cli.services import Service
from wvprompt_cli.stack import loopback_urls, running

if TYPE_CHECKING:
    from wvprompt.server.store.database import Database

Which = Annotated[Service, Argument(help="Which of the three services.")]
FirstPort = Annotated[
    int, Option(min=1, max=65533, help="The provider's port. The other two take the next two.")
]


@dataclass
class Store:
    """A service's own data, which these commands open directly."""

    service: Which
    home: Home = DEFAULT_HOME

    def settings(self) -> Any:
        return services.load_settings(self.service.value, home=self.home)

    def database(self) -> "Database":
        from wvprompt.server.store.context import Context

        db = Context(self.settings(), create=False).db
        db.migrate()
        return db


def up(home: Home = DEFAULT_HOME, port: FirstPort = 8000) -> None:
    """Run all three services on this machine."""
    services.require_full()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    new = "" if home.exists() else f" in a new home, {home}"
    output.note(f"Starting the three services{new}...")
    with suppress(KeyboardInterrupt), running(home, port) as stack:
        for name, link in sign_in_links(home, stack.access).items():
            say(f"{name:<10} {link}")
        say("Each link signs one browser in to that service's pages.")
        say(f"The keys are in {home / ACCESS_FILE}. Stop with Ctrl-C.")
        while True:
            stack.check()
            time.sleep(0.5)


def serve(
    service: Which,
    home: Home = DEFAULT_HOME,
    host: Annotated[str | None, Option(help="The address: WVPROMPT_HOST, or 127.0.0.1.")] = None,
    port: Annotated[int | None, Option(help="The port: WVPROMPT_PORT, or 8000.")] = None,
) -> None:
    """Run one service, with its settings from WVPROMPT_* variables."""
    services.serve(service.value, home=home, host=host, port=port)


def worker(service: Which, home: Home = DEFAULT_HOME) -> None:
    """Add a worker to the developer service or the verifier."""
    services.work(service.value, home=home)


def setup(
    provider: Annotated[str, Option(help="The provider's URL, as the developer service sees it.")],
    verifier: Annotated[str, Option(help="The verifier's URL, as the developer service sees it.")],
    home: Home = DEFAULT_HOME,
    port: FirstPort = 8000,
) -> None:
    """Make the first keys and connections. Use it for services that you start yourself."""
    urls = loopback_urls(range(port, port + 3))
    provision(home, home / ACCESS_FILE, urls, {"provider": provider, "verifier": verifier})
    say(f"The keys are in {home / ACCESS_FILE}.")


def create_key(
    store: Store,
    account: Annotated[str, Argument(help="The key's account, which is made if it is new.")],
    role: Annotated[
        list[str], Option(help="A role: client, developer, auditor or operator. May be repeated.")
    ],
    note: Annotated[str | None, Option(help="What the key is for.")] = None,
    task: Annotated[
        list[str] | None, Option(help="Limit a provider's key to this task. May be repeated.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make a key and print it, only this once. Its id goes to stderr."""
    from wvprompt.schemas.common import KeyRequest
    from wvprompt.server.store.keys import create_key

    request = validated(KeyRequest, account=account, roles=role, note=note, tasks=task or None)
    key = create_key(store.database(), request)
    show(key, key.key, as_json)
    output.note(f"Its id is {key.id}, which `wvprompt keys revoke {store.service}` takes.")


def list_keys(store: Store, as_json: AsJson = False) -> None:
    """List a service's keys, newest first."""
    from wvprompt.server.store.keys import list_keys
    from wvprompt.server.store.paging import Paging

    found = list_keys(store.database(), Paging(limit=2**31 - 2)).items
    if as_json:
        return print_json(keys=found)
    for key in found:
        roles = "revoked" if key.revoked_at else ",".join(key.roles)
        roles += f" for {','.join(key.tasks)}" if key.tasks else ""
        note = f"lent until {output.when(key.expires_at)}" if key.expires_at else key.note
        echo(f"{key.id}\t{key.created_at:%Y-%m-%d}\t{key.account}\t{roles}\t{note or ''}")


def revoke_key(
    store: Store, key_id: Annotated[str, Argument(help="The key's id.")], as_json: AsJson = False
) -> None:
    """Revoke a key. Running services refuse it within a second."""
    from wvprompt.server.store.keys import revoke_key

    key = revoke_key(store.database(), key_id)
    show(key, f"Revoked {key.id}, of {key.account}.", as_json)


keys = subcommands(
    "Create, list and revoke API keys. These work directly on a service's database.",
    {"create": create_key, "list": list_keys, "revoke": revoke_key},
)


def backup(
    store: Store,
    file: Annotated[Path, Argument(dir_okay=False, help="The backup to write.")],
    as_json: AsJson = False,
) -> None:
    """Write a service's data and secret keys to one file. The service may keep running."""
    from wvprompt.server.store.backup import back_up

    done = back_up(store.settings(), file)
    said = f"Wrote {done.rows} rows and {done.files} files. Keep {file} as safe as the keys in it."
    show(done, said, as_json)


def restore(
    store: Store,
    file: Annotated[Path, Argument(exists=True, dir_okay=False, help="The backup to read.")],
    log: Annotated[
        str | None,
        Option(metavar="PLACE", help="Replay the log in this old verifier's home or storage URL."),
    ] = None,
    nothing_lost: Annotated[
        bool,
        Option("--nothing-lost", help="Vouch that the backup or log has the last write."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Fill a new, stopped service from a backup. A verifier also replays its log."""
    from wvprompt.server.store.backup import restore

    if store.service == Service.VERIFIER:
        from wvprompt_verifier import recovery

        done, unconfirmed = recovery.restore(store.settings(), file, log, nothing_lost=nothing_lost)
    elif log or nothing_lost:
        raise BadParameter("--log and --nothing-lost are for the verifier.")
    else:
        done, unconfirmed = restore(store.settings(), file), []
    said = f"Restored the {done.service} as it was on {done.created_at:%Y-%m-%d at %H:%M} UTC."
    show(done, said, as_json)
    if unconfirmed:
        output.note(
            "Later licences and changes may be lost. No audit says whether a use is licensed until "
            "the claim's owner has run `wvprompt licences import` and `wvprompt licences confirm`. "
            f"Tell these accounts: {', '.join(unconfirmed)}."
        )


def rotate_key(store: Store, as_json: AsJson = False) -> None:
    """Encrypt a stopped service's data under a new secret key. If interrupted, run it again."""
    from wvprompt.server.store.rotation import rotate_key

    with output.progress_bar() as progress:
        done = rotate_key(settings := store.settings(), progress)
    if as_json:
        print_json(**asdict(done))
    else:
        say(f"Encrypted {done.values:,} values and {done.files:,} files under the new key.")
    output.note(
        "Set WVPROMPT_SECRET_KEY to the new key wherever the service runs, and make a new backup."
        if settings.secret_key
        else f"The new key is in {settings.key_file}. Make a new backup."
    )
