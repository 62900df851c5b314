"""`wvprompt reproduce`: the paper's study."""

from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Literal

from filelock import FileLock
from typer import Option

from wvprompt.allocator import keep_freed_memory
from wvprompt_cli.datasets import DATASET, Labels
from wvprompt_cli.options import AsJson, Changes, overrides
from wvprompt_cli.output import note, print_json, print_table, progress_bar

_OUT = Path("study")


def reproduce(
    labels: Labels,
    data: Annotated[list[str] | None, Option(help=f"{DATASET} May be repeated.")] = None,
    scale: Annotated[
        Literal["default", "quick", "paper"],
        Option(help="The study's size. quick takes minutes, default hours, and paper needs a GPU."),
    ] = "default",
    backbone: Annotated[
        list[str] | None, Option(help="A backbone. May be repeated, and sweeps use the first.")
    ] = None,
    mapping: Annotated[list[str] | None, Option(help="rlm, flm or ilm. May be repeated.")] = None,
    sweeps: Annotated[bool, Option(help="Sweep the sample size and the poisoning rate.")] = True,
    train_images: Annotated[int | None, Option(min=1, help="The most images to train on.")] = None,
    test_images: Annotated[int | None, Option(min=20, help="The most images to test on.")] = None,
    changes: Changes = None,
    out: Annotated[Path, Option(file_okay=False, help="The folder to write in.")] = _OUT,
    as_json: AsJson = False,
) -> None:
    """Run the paper's experiments, and write tables and a report.

    If it is interrupted, the same command resumes it. Several that run at once share the work.
    """
    from wvprompt.study import findings, plan, report, running, tables

    base = plan.SCALES[scale]
    most = plan.Images(
        train_images or base.images.train, test_images or base.images.test, base.images.tuning
    )
    chosen = replace(
        base,
        settings=base.settings | overrides(changes),
        datasets=data or base.datasets,
        backbones=backbone or base.backbones,
        mappings=mapping or base.mappings,
        sweep_mappings=base.sweep_mappings if sweeps else [],
        images=most,
    )
    planned, given = plan.experiments(chosen), labels.given
    # Trials with other labels must not be resumed as these, so they get another folder.
    trials = out / (f"trials-{sha256(repr(given).encode()).hexdigest()[:8]}" if given else "trials")
    keep_freed_memory()
    with progress_bar() as progress:
        measured = tables.tabulate(planned, running.run_study(planned, trials, progress, **given))
    with FileLock(trials / "report.lock"):
        page = report.write_report(measured, planned[0].marked, out)
    found = findings.findings(measured)
    if as_json:
        print_json(report=page, findings=found)
    else:
        rows = [(r["claim"], f"{r['beta']:g}", f"{r['held']} of {r['cases']}") for r in found]
        print_table(["the paper's claim", "beta", "held in"], rows)
    note(f"Wrote {page}, and a CSV file of each table beside it.")
