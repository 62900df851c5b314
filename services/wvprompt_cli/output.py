"""Prints results to stdout and all else to stderr, with control characters escaped."""

import json
import sys
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING

import typer
from pydantic import BaseModel

from wvprompt.progress import Progress, Update

if TYPE_CHECKING:
    from rich.console import Console

    from wvprompt.schemas.developer import Job

_LOG_SECONDS = 10
_METRICS = {"loss": "loss {:.3f}", "dacc": "DAcc {:.1%}", "wsr": "WSR {:.1%}"}


def printable(text: str, keep: str = "") -> str:
    return "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs") and c not in keep else c
        for c in text
    )


def when(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def say(text: str = "") -> None:
    typer.echo(printable(text, keep="\n"))


def note(text: str) -> None:
    # Through sys.stderr, which a live progress bar takes over so as to stay below the text.
    print(printable(text, keep="\n"), file=sys.stderr, flush=True)


def p_text(p_value: float | None) -> str | None:
    from wvprompt.evidence import rounded_up

    return None if p_value is None else rounded_up(p_value)


def print_json(model: BaseModel | None = None, /, **fields: object) -> None:
    """Print one JSON object: the model's fields, then `fields`, which may hold models and paths."""

    def plain(value: object) -> object:
        return value.model_dump(mode="json") if isinstance(value, BaseModel) else str(value)

    own = model.model_dump(mode="json") if model else {}
    typer.echo(json.dumps(own | fields, default=plain))


def show(result: BaseModel, in_words: str, as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        say(in_words)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns, with a dash for None."""
    from rich.cells import cell_len, set_cell_size

    cells = [["-" if c is None else printable(str(c)) for c in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    for row in cells:
        say("  ".join(map(set_cell_size, row, widths)).rstrip())


@cache
def _console() -> "Console":
    """All bars share one console, so that a bar may open inside another."""
    from rich.console import Console

    return Console(stderr=True, markup=False, emoji=False, highlight=False)


@contextmanager
def progress_bar(*, logs: bool = True) -> Iterator[Progress]:
    """Show a bar on a terminal. Elsewhere, `logs` prints a line per stage and every ten seconds."""
    from rich import progress

    console = _console()
    bar = progress.Progress(
        progress.TextColumn("{task.description:<22}", markup=False),
        progress.BarColumn(bar_width=20),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(compact=True),
        progress.TextColumn("{task.fields[metrics]}", markup=False),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
        disable=not console.is_interactive,
    )
    task = bar.add_task("starting", total=None, metrics="")
    latest: dict[str, float] = {}
    stages: set[str] = set()
    logged_at = 0.0

    def show(update: Update) -> None:
        nonlocal logged_at
        latest.update(update.metrics)
        metrics = "  ".join(form.format(latest[m]) for m, form in _METRICS.items() if m in latest)
        share = update.done / max(1, update.total) if update.overall is None else update.overall
        if share < bar.tasks[0].completed:
            bar.reset(task)
        stage = printable(update.stage)
        bar.update(task, description=stage, completed=share, total=1, metrics=metrics)
        is_due = stage not in stages or time.monotonic() > logged_at + _LOG_SECONDS
        if logs and bar.disable and is_due:
            note(f"  {stage} {share:.0%}  {metrics}".rstrip())
            stages.add(stage)
            logged_at = time.monotonic()

    with bar:
        yield show


def watching(progress: Progress) -> Callable[["Job"], None]:
    """A callback for `DeveloperClient`, which shows a job's state on `progress`."""

    def watch(job: "Job") -> None:
        now = job.progress
        metrics = now.model_dump(include=set(_METRICS), exclude_none=True)
        progress(Update(now.stage, now.done, now.total, metrics, now.fraction))

    return watch
