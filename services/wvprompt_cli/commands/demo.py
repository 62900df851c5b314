"""`wvprompt demo`: the whole story, through the three services."""

import signal
from typing import Annotated, Literal

from typer import Option

from wvprompt.allocator import keep_freed_memory
from wvprompt.errors import WvpromptError
from wvprompt_cli.datasets import DATASET, Reader
from wvprompt_cli.options import DEFAULT_HOME, AsJson, Changes, Home, overrides
from wvprompt_cli.output import note, p_text, print_json, print_table, say
from wvprompt_cli.verdicts import verdict_of

_LEGEND = """
`fine-tuned` had ten epochs at a third of the training rate, and `retrained` at all of it.
Our p-value bounds the chance of a false accusation, so a small one shows a copy.
The paper's t-test says pirated when its p is large. It has no such bound, and names nobody."""
_ESCAPED = """
Fine-tuning at the full rate wore the code away, as it can on the paper's frame.
The default recipe trains its marks into each copy, and they outlast that."""


def demo(
    reader: Reader,
    home: Home = DEFAULT_HOME,
    data: Annotated[str, Option(help=DATASET)] = "digits",
    recipe: Annotated[
        Literal["default", "quick"], Option(help="quick uses the paper's frame of pixels.")
    ] = "default",
    changes: Changes = None,
    as_json: AsJson = False,
) -> None:
    """Train a prompt, license it, leak a copy, and catch it.

    It runs the three services on free ports, and exits with 1 if any verdict is wrong.
    """
    from wvprompt_cli.story import tell

    keep_freed_memory()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    result = tell(home, data, reader, recipe, overrides(changes))
    note("")
    if as_json:
        print_json(result)
    else:
        rows = []
        for task, audit in result.audits.items():
            verdict = verdict_of(audit) if audit.verdict else audit.status
            paper = audit.paper and audit.paper.verdict
            rows.append((task, verdict, audit.licensee, p_text(audit.p_value), paper))
        print_table(["task", "verdict", "copy of", "p-value", "the paper says"], rows)
        say(_LEGEND)
        if result.audits["retrained"].verdict != "copy" and not result.wrong:
            say(_ESCAPED)
        say(f"\nOpen the report on `stolen`: {result.report.resolve().as_uri()}")
        say(f"To check it: wvprompt check {result.certificate} --key {result.public_key}")
        say(f"To explore the services: wvprompt up --home {home}")
    if result.wrong:
        raise WvpromptError("\n".join(["The demo reached a wrong verdict.", *result.wrong]))
