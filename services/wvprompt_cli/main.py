"""The list of commands, and the entry point that turns an error into a message."""

import sys
from typing import Any

import typer
from typer.core import TyperGroup

from wvprompt.errors import WvpromptError
from wvprompt_cli.commands import (
    attack,
    audits,
    classify,
    customers,
    dataset,
    demo,
    evaluate,
    evidence,
    export,
    importing,
    licensing,
    operate,
    publish,
    records,
    reproduce,
    trace,
    train,
    verify,
)
from wvprompt_cli.options import Commands, subcommands
from wvprompt_cli.output import note
from wvprompt_cli.services import NEEDS_FULL, is_light

# The commands, under the headings that `--help` shows.
GROUPS: dict[str, Commands] = {
    "To start": {"demo": demo.demo, "up": operate.up},
    "For developers, who make a prompt": {
        "dataset": dataset.dataset,
        "train": train.train,
        "protect": importing.protect,
        "import": importing.import_prompt,
        "evaluate": evaluate.evaluate,
        "report": evaluate.report,
        "attack": attack.attack,
    },
    "For owners, who license it": {
        "license": licensing.license_prompt,
        "reissue": licensing.reissue,
        "licences": records.licences,
        "claims": records.claims,
        "publish": publish.publish,
        "share": customers.share,
        "usage": customers.usage,
    },
    "For customers, who use a copy": {"classify": classify.classify, "export": export.export},
    "For auditors, who look for leaks": {
        "verify": verify.verify,
        "trace": trace.trace,
        "audits": audits.audits,
        "schedules": audits.schedules,
        "evidence": evidence.evidence,
        "disclose": evidence.disclose,
    },
    "For lawyers, experts and researchers, who check a result": {
        "check": evidence.check,
        "recheck": verify.recheck,
        "reproduce": reproduce.reproduce,
    },
    "For operators, who run a service": {
        "setup": operate.setup,
        "serve": operate.serve,
        "worker": operate.worker,
        "keys": operate.keys,
        "backup": operate.backup,
        "restore": operate.restore,
        "rotate-key": operate.rotate_key,
    },
}
COMMANDS = {name: command for group in GROUPS.values() for name, command in group.items()}


class _Grouped(TyperGroup):
    """Lists the commands under headings. Typer's own panels need rich help, which starts slowly."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        widest = max(map(len, COMMANDS))
        room = formatter.width - widest - 4
        for heading, names in GROUPS.items():
            rows = [(n.ljust(widest), self.commands[n].get_short_help_str(room)) for n in names]
            with formatter.section(heading):
                formatter.write_dl(rows)


def create_app() -> typer.Typer:
    return subcommands(
        "Train watermarked visual prompts, serve them, and prove whose copy an API serves.",
        COMMANDS,
        name="wvprompt",
        cls=_Grouped,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )


def main() -> None:
    try:
        create_app()(prog_name="wvprompt")
    except ModuleNotFoundError as error:
        if not is_light():
            raise
        note(f"Error: {NEEDS_FULL} It brings {error.name}.")
        sys.exit(1)
    except (WvpromptError, OSError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.filename:
            message = f"Cannot use {error.filename}: {error.strerror}."
        note("\n".join([f"Error: {message}", *getattr(error, "__notes__", ())]))
        sys.exit(1)
