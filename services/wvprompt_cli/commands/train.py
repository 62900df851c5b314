"""`wvprompt train`: a whole job on this machine."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

import wvprompt
from wvprompt.allocator import keep_freed_memory
from wvprompt_cli.connecting import Verifier
from wvprompt_cli.datasets import DATASET, Reader
from wvprompt_cli.options import AsJson, Changes, overrides
from wvprompt_cli.output import note, print_json, progress_bar, say
from wvprompt_cli.reports import print_classes, print_report

Out = Annotated[Path, Option(help="The prompt file to write. Its bundle is written beside it.")]


@dataclass
class CodeSettings:
    """The recipe's settings for the licence code, which `protect` takes too."""

    code_bits: Annotated[int | None, Option(help="The licence code's length. 0 is none.")] = None
    code_strength: Annotated[
        float | None, Option(help="How strong the code is. By default, it is tuned to its cost.")
    ] = None


@dataclass
class Settings(CodeSettings):
    """The recipe's settings that have an option of their own."""

    code_steps: Annotated[int | None, Option(help="Steps of optimising a frame's probes.")] = None
    seal: Annotated[
        bool | None, Option(help="Add a seal. By default, a prompt of pixels gets none.")
    ] = None
    backbone: Annotated[
        str | None, Option(help="The model: dinov2, rn18, rn50, a timm or Hub name, or a folder.")
    ] = None
    form: Annotated[
        str | None,
        Option(help="One of lora, scale_shift, tokens, frame, inset, fixed_patch or random_patch."),
    ] = None
    mapping: Annotated[str | None, Option(help="One of head, linear, blm, flm, ilm or rlm.")] = None
    canvas: Annotated[int | None, Option(help="The side of the model's input, in pixels.")] = None
    frame: Annotated[int | None, Option(help="A frame's width or a patch's side.")] = None
    tokens: Annotated[int | None, Option(help="How many tokens are added at each layer.")] = None
    rank: Annotated[int | None, Option(help="The rank of a lora prompt.")] = None
    blocks: Annotated[int | None, Option(help="How many transformer blocks to keep.")] = None
    fit: Annotated[str | None, Option(help="How images become square: squash, crop or pad.")] = None
    augmentation: Annotated[
        str | None, Option(help="How to vary training images: auto, none, crops, mirror or turns.")
    ] = None
    epochs: Annotated[int | None, Option(help="Train for this many epochs.")] = None
    images: Annotated[int | None, Option(help="Without --epochs, train on so many images.")] = None
    learning_rate: Annotated[float | None, Option(help="The peak learning rate.")] = None
    adapt: Annotated[
        bool | None,
        Option(help="Fit the canvas, blocks and rate to the task. A canvas or rate turns it off."),
    ] = None
    seed: Annotated[int | None, Option(help="Training's seed. No secret depends on it.")] = None
    trigger: Annotated[str | None, Option(help="The trigger: secret, public or none.")] = None
    poisoning_rate: Annotated[float | None, Option(help="The share of triggered images.")] = None
    beta: Annotated[float | None, Option(help="The weight of the trigger's loss.")] = None
    target: Annotated[str | None, Option(help="The class that the trigger leads to.")] = None


def train(
    settings: Settings,
    reader: Reader,
    verifier: Verifier,
    out: Out,
    data: Annotated[str | None, Argument(help=f"{DATASET} With --from, it is optional.")] = None,
    start: Annotated[
        Path | None,
        Option("--from", exists=True, dir_okay=False, help="Only give this prompt new marks."),
    ] = None,
    continue_from: Annotated[
        Path | None,
        Option(exists=True, dir_okay=False, help="Train a new version of this prompt on all DATA."),
    ] = None,
    recipe: Annotated[str | None, Option(help="The recipe: default, quick or paper.")] = None,
    changes: Changes = None,
    as_json: AsJson = False,
) -> None:
    """Train a prompt with its marks, on this machine.

    It needs no service. With --verifier, it registers the prompt's claim at the end. If the job is
    interrupted, the same command resumes it.
    """
    from wvprompt.formats.backbone_folders import name_of
    from wvprompt.formats.bundle import load_source
    from wvprompt.formats.recipe import switch_warning
    from wvprompt.pipeline.planning import next_recipe, plan_recipe

    given = overrides(changes, **vars(settings))
    if given.get("backbone"):
        given["backbone"] = name_of(given["backbone"])
    if start and continue_from:
        raise BadParameter("Give either --from or --continue-from.")
    source, old = (load_source(path) if path else None for path in (start, continue_from))
    planned = next_recipe(recipe, given, old) if old else plan_recipe(recipe, given, source)
    if not (data := data or (source.data if isinstance(source, wvprompt.Bundle) else None)):
        raise BadParameter("Name the dataset, as in: wvprompt train digits --out FILE")
    if not (source or old) and (warning := switch_warning(recipe, given)):
        note(f"Warning: {warning}")
    if verifier.verifier_url:
        verifier.client.whoami()  # A wrong URL or key should fail now, and not after training.
    keep_freed_memory()
    with progress_bar() as progress:
        bundle = wvprompt.train(
            data,
            out,
            planned,
            start=source,
            continue_from=old,
            verifier=verifier.client if verifier.verifier_url else None,
            opener=reader.read_for_training,
            progress=progress,
            **reader.given,
        )
    announce(bundle, out, as_json)
    if isinstance(old, wvprompt.Bundle) and old.bits and bundle.bits:
        command = shlex.join(["wvprompt", "reissue", str(out), "--from", str(continue_from)])
        note(f"To license it to the old version's customers: {command}")


def announce(bundle: "wvprompt.Bundle", out: Path, as_json: bool) -> None:
    """Show a finished job's report, and say what its two files are for."""
    from wvprompt.formats.bundle import bundle_path

    if as_json:
        print_json(bundle.report, prompt=out, bundle=bundle_path(out))
    else:
        if bundle.report.labelled:
            print_classes(bundle.report.per_class)
            say()
        print_report(bundle.report)
    note(f"\nWrote {bundle_path(out)}, the only copy of your secrets. Back it up; never share it.")
    if bundle.bits:
        note(
            f"Wrote {out}, a rehearsal copy. Its signs were drawn here, so no verifier can trace "
            "it.\nHand out only the copies that `wvprompt license` and `wvprompt publish` make."
        )
    else:
        note(f"Wrote {out}. It has no licence code, so no audit can say whose copy it is.")
