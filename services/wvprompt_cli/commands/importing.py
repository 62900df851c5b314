"""`wvprompt import` and `protect`: start from a model that was trained elsewhere."""

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from typer import Argument, Option, prompt

import wvprompt
from wvprompt.allocator import keep_freed_memory
from wvprompt.errors import InvalidInputError, UnrecordedError
from wvprompt.files import require_new, save
from wvprompt_cli.commands.train import CodeSettings, Out, announce
from wvprompt_cli.datasets import Reader
from wvprompt_cli.options import AsJson
from wvprompt_cli.output import note, print_json, progress_bar, say
from wvprompt_cli.reading import read_lines

T = TypeVar("T")
_CLASSES = "Give them in order, between commas, or in a file with one on each line."
_FIT = "How the model's images are made square. trim is Resize(256), then CenterCrop(224)."


@dataclass
class Model:
    """What a model's files may not record. The fields' names are the library's arguments."""

    classes: Annotated[str | None, Option(help=f"The names of its classes. {_CLASSES}")] = None
    canvas: Annotated[int | None, Option(help="The side of its images, in pixels.")] = None
    mean: Annotated[str | None, Option(help="The mean that normalises its images: R,G,B.")] = None
    std: Annotated[str | None, Option(help="The deviation that normalises them: R,G,B.")] = None


@dataclass
class Checkpoint(Model):
    backbone: Annotated[str | None, Option(help="The name or folder of its backbone.")] = None
    fit: Annotated[Literal["squash", "crop", "trim", "pad"] | None, Option(help=_FIT)] = None
    features: Annotated[
        Literal["logits", "pooled", "class", "mean", "class+mean"] | None,
        Option(help="The features that a head reads, if its width does not tell."),
    ] = None
    bias: Annotated[str | None, Option(help="The file of a lone matrix's bias, or `none`.")] = None
    head: Annotated[Path | None, Option(help="The file with the head of a VPT prompt.")] = None
    patch: Annotated[
        Literal["fixed", "random"] | None, Option(help="Where a patch is placed on each image.")
    ] = None
    border: Annotated[
        Literal["sigmoid", "added"] | None,
        Option(help="For an unusual border: sigmoid if the image is inside it, added if under it."),
    ] = None
    restrict: Annotated[
        Literal["nobias", "sigmoid"] | None,
        Option(help="How BayesianLM's train_ft was restricted, if it has no bias."),
    ] = None


def import_prompt(
    checkpoint: Annotated[Path, Argument(exists=True, dir_okay=False, help="The file to convert.")],
    out: Annotated[Path, Option(help="The prompt file to write.")],
    known: Checkpoint,
    reader: Reader,
    images: Annotated[str | None, Option(help="A labelled dataset to check the result on.")] = None,
    as_json: AsJson = False,
) -> None:
    """Make a prompt file from a linear head or a checkpoint.

    It reads checkpoints of VPT, visual_prompting, ILM-VP and BayesianLM, and asks for whatever they
    do not record. Only --images can show that your answers are right.
    """
    from wvprompt.prompting.importing import check_import

    require_new(out)
    file = _asking(wvprompt.import_checkpoint, checkpoint, **vars(known))
    checked = check_import(file, reader.read(images)) if images else None
    if not checked:
        note("It was not checked, and may label wrongly. Give some labelled --images to find out.")
    save(out, file.to_bytes())
    if as_json:
        return print_json(file.header, prompt=out, checked=checked and checked._asdict())
    say(f"Wrote {out}: {len(file.header.classes)} classes on {file.header.backbone}.")
    if checked:
        say(
            f"It gets {checked.accuracy:.1%} of {checked.images} labelled images right. If your "
            "own code does better, check --canvas, --fit, --mean and --std."
        )
    say(f"No audit can trace it until it has a code: wvprompt train DATA --from {out} --out NEW")


def protect(
    model: Annotated[Path, Argument(exists=True, help="What PEFT, timm or Transformers saved.")],
    images: Annotated[Path, Option(help="A folder or archive of the task's images, unlabelled.")],
    out: Out,
    known: Model,
    code: CodeSettings,
    fit: Annotated[Literal["squash", "crop", "trim"] | None, Option(help=_FIT)] = None,
    base: Annotated[
        str | None, Option(help="An adapter's base model, or timm's name for a lone state dict.")
    ] = None,
    licence_cap: Annotated[int | None, Option(help="The most licences that it may have.")] = None,
    as_json: AsJson = False,
) -> None:
    """Give marks to your LoRA adapter, ViT or ResNet.

    The result is licensed, exported, published, audited and traced like any prompt. The options
    overrule what the model's files say. If the job is interrupted, the same command resumes it.
    """

    def work(**options: Any) -> "wvprompt.Bundle":
        with progress_bar() as progress:
            return wvprompt.protect(model, images, out, progress=progress, **options)

    keep_freed_memory()
    bundle = _asking(work, fit=fit, base=base, licence_cap=licence_cap, **vars(known) | vars(code))
    announce(bundle, out, as_json)


def _asking(work: Callable[..., T], *arguments: object, **known: Any) -> T:
    """Run `work` with what is known, ask the user for what it lacks, and show its warnings."""
    parsers = {"classes": class_names, "mean": _numbers, "std": _numbers}
    parsed = {name: parse(known[name]) for name, parse in parsers.items() if known[name]}
    try:
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            result = work(*arguments, **known | parsed)
    except UnrecordedError as error:
        return _asking(work, *arguments, **known | _ask(error.questions))
    for warning in caught:
        note(f"Warning: {warning.message}")
    return result


def _ask(questions: dict[str, str]) -> dict[str, Any]:
    if not sys.stdin.isatty():
        needed = "".join(f"\n  --{name}: {text}" for name, text in questions.items())
        raise InvalidInputError(f"The checkpoint does not record these, so give them:{needed}")
    answers = {}
    for name, text in questions.items():
        question = f"Give {text}. {_CLASSES if name == 'classes' else ''}\n{name}"
        answer = prompt(question, type=int if name == "canvas" else str, err=True)
        answers[name] = answer if name == "canvas" else answer.strip()
    return answers


def class_names(given: str) -> list[str]:
    path = Path(given).expanduser()
    # A long list of names is too long to be a path, and asking the file system would raise.
    if "," not in given or (len(given) < 255 and path.is_file()):
        lines = read_lines(path)
        if len(lines) != 1:
            return lines
        given = lines[0]
    return [name.strip() for name in given.strip().removesuffix(",").split(",")]


def _numbers(given: str) -> list[float]:
    try:
        return [float(each) for each in given.strip("[]() ").replace(",", " ").split()]
    except ValueError:
        raise InvalidInputError(f"{given!r} is not numbers such as 0.485,0.456,0.406.") from None
