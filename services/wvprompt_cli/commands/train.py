"""`wvprompt train`: a whole job on this machine, with no server."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from wvprompt_cli.options import (
    DATASET_HELP,
    AsJson,
    Changes,
    FileColumn,
    LabelColumn,
    LayoutOption,
    SkipBroken,
    overrides,
)
from wvprompt_cli.output import note, print_json, print_table, progress_bar, say
from wvprompt_cli.reading import read_for_training

if TYPE_CHECKING:
    from wvprompt.formats.bundle import Bundle
    from wvprompt.formats.prompt_file import PromptFile
    from wvprompt.formats.report import Report

Start = Annotated[
    Path | None,
    Option(
        "--from",
        exists=True,
        dir_okay=False,
        help="Give this prompt a new licence code, and do not train it.",
    ),
]


def train(
    out: Annotated[Path, Option(help="The prompt file to write. Its bundle goes beside it.")],
    data: Annotated[str | None, Argument(help=f"{DATASET_HELP} --from may know it.")] = None,
    start: Start = None,
    recipe: Annotated[str | None, Option(help="default, quick or paper.")] = None,
    backbone: Annotated[str | None, Option(help="rn18, rn50, bit-m, or a timm name.")] = None,
    form: Annotated[str | None, Option(help="frame, inset, fixed_patch or random_patch.")] = None,
    canvas: Annotated[int | None, Option(help="The side of the backbone's input.")] = None,
    frame: Annotated[int | None, Option(help="The frame's width, or the patch's side.")] = None,
    mapping: Annotated[str | None, Option(help="linear, blm, flm, ilm or rlm.")] = None,
    epochs: Annotated[int | None, Option(help="Train for this many epochs.")] = None,
    images: Annotated[int | None, Option(help="Or else on this many images.")] = None,
    seed: Annotated[int | None, Option(help="For training. It reveals no secret.")] = None,
    trigger: Annotated[str | None, Option(help="secret, public or none.")] = None,
    poisoning_rate: Annotated[float | None, Option(help="The share of triggered images.")] = None,
    beta: Annotated[float | None, Option(help="The weight of the trigger's loss.")] = None,
    target: Annotated[str | None, Option(help="The name of the trigger's class.")] = None,
    code_bits: Annotated[int | None, Option(help="The licence code's length. 0: none.")] = None,
    code_steps: Annotated[int | None, Option(help="How long the code is learned.")] = None,
    code_strength: Annotated[float | None, Option(help="Unset: tuned from its cost.")] = None,
    changes: Changes = None,
    layout: LayoutOption = None,
    label_column: LabelColumn = None,
    file_column: FileColumn = None,
    skip_broken: SkipBroken = False,
    as_json: AsJson = False,
) -> None:
    """Train a prompt with its trigger and licence code, on this machine.

    If it is cut short, the same command resumes it.
    """
    from wvprompt.allocator import keep_freed_memory
    from wvprompt.formats.bundle import Bundle, bundle_path
    from wvprompt.pipeline import local
    from wvprompt.pipeline.planning import plan_recipe

    given = overrides(
        changes,
        backbone=backbone,
        form=form,
        canvas=canvas,
        frame=frame,
        mapping=mapping,
        epochs=epochs,
        images=images,
        seed=seed,
        trigger=trigger,
        poisoning_rate=poisoning_rate,
        beta=beta,
        target=target,
        code_bits=code_bits,
        code_steps=code_steps,
        code_strength=code_strength,
    )
    source = _source(start) if start else None
    settings = plan_recipe(recipe, given, source)
    if not (data := data or (source.data if isinstance(source, Bundle) else None)):
        raise BadParameter("Name the dataset, as in: wvprompt train digits --out FILE")
    keep_freed_memory()
    with progress_bar() as progress:
        opener = partial(read_for_training, skip_broken=skip_broken)
        bundle = local.train(
            data,
            out,
            settings,
            start=source,
            layout=layout,
            label_column=label_column,
            file_column=file_column,
            opener=opener,
            progress=progress,
        )

    if as_json:
        files = {"prompt": str(out), "bundle": str(bundle_path(out))}
        print_json(files | bundle.report.model_dump(mode="json"))
    else:
        _print_report(bundle.report)
    note(f"\nWrote {bundle_path(out)}, the only copy of your secrets. Back it up; never share it.")
    if bundle.code.bits:
        note(
            f"Wrote {out}, a rehearsal copy. Its signs were drawn here, so no verifier can trace "
            "it.\nHand out only the copies that `wvprompt license` and `wvprompt publish` make."
        )
    else:
        note(f"Wrote {out}. It has no licence code, so no audit can trace it.")


def _source(start: Path) -> "Bundle | PromptFile":
    from wvprompt.formats.prompt_file import PromptFile
    from wvprompt.licensing import find_bundle, load_bundle

    return load_bundle(start) if find_bundle(start) else PromptFile.from_bytes(start.read_bytes())


def _print_report(report: "Report") -> None:
    from wvprompt.evidence.statistics import rounded_up

    print_table(["class", "DAcc"], [(name, f"{x:.1%}") for name, x in report.per_class.items()])
    say(f"\nDAcc {report.dacc:.1%} on {report.images:,} test images.")
    if report.wsr is not None:
        say(f"WSR {report.wsr:.1%}.")
    if code := report.code:
        say(
            f"The licence code costs {code.cost_mean:.1f} points of DAcc. The worst of "
            f"{code.copies} rehearsed copies matched {code.matches} of {code.bits} probes "
            f"(p ≤ {rounded_up(code.p_value)}), where a verdict needs {code.needed}."
        )
    if report.protected:
        say("The prompt is protected.")
    for shortfall in report.notes:
        say(shortfall)
