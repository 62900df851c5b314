"""`wvprompt evaluate` and `report`: a prompt's accuracy and its mistakes, with no server."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Option

import wvprompt
from wvprompt.errors import InvalidInputError, WvpromptError
from wvprompt.files import require_new, save
from wvprompt_cli.datasets import Data, Reader
from wvprompt_cli.options import AsJson, PromptPath
from wvprompt_cli.output import note, print_json, progress_bar, say
from wvprompt_cli.reading import read_prompt
from wvprompt_cli.reports import print_classes, print_mistakes, print_report

if TYPE_CHECKING:
    from wvprompt.formats.report import Mistake

Worst = Annotated[
    Path | None, Option(metavar="FILE.png", help="Draw the most confident wrong answers here.")
]


def evaluate(
    file: PromptPath,
    data: Data,
    reader: Reader,
    held_out: Annotated[
        bool, Option("--held-out", help="Use only the test images that `train` set aside.")
    ] = False,
    min_accuracy: Annotated[
        float | None, Option(help="Exit with 1 if the accuracy is below this share, such as 0.95.")
    ] = None,
    worst: Worst = None,
    as_json: AsJson = False,
) -> None:
    """Measure a prompt's accuracy. It uses the dataset's test folder, or else all its images."""
    if min_accuracy is not None and not 0 <= min_accuracy <= 1:
        raise BadParameter("--min-accuracy is a share from 0 to 1. For 95%, give 0.95.")
    _require_room(worst)
    prompt, bundle = read_prompt(file), _bundle_beside(file, required=held_out)
    if bundle and held_out:
        labels = bundle.options_for(data, **reader.given)
        dataset = reader.read(data, **labels).unseen(bundle.trained_on)
    else:
        dataset = reader.read(data)
    for warning in dataset.warnings:
        note(f"Warning: {warning}")
    only_test = held_out or dataset.has_test
    split = (dataset.test if only_test else dataset.everything).relabel(prompt.header.classes)
    if not len(split):
        raise InvalidInputError("The dataset is too small to hold any image out. Drop --held-out.")

    model = wvprompt.Prompt(prompt)
    with progress_bar() as progress:
        result = wvprompt.evaluate(model, split, progress)
    if as_json:
        shown = ("dacc", "images", "per_class", "classes", "worst")
        figures = {name: getattr(result, name) for name in shown}
        print_json(**figures, confusion=result.confusion.tolist(), report=bundle and bundle.report)
    else:
        print_classes(result.per_class)
        print_mistakes(result.classes, result.confusion_counts, result.worst)
        which = f"{result.images:,} test images" if only_test else f"all {result.images:,} images"
        say(f"\nDAcc {result.dacc:.1%} on {which} of {dataset.name}.")
        if not only_test:
            say("If the prompt was trained on this dataset, add --held-out for a fair figure.")
        if bundle:
            say("\nThe job that made it measured, on its own dataset:")
            print_report(bundle.report)
    if worst:
        from wvprompt.training.metrics import thumbnails

        rows = result.worst_rows
        _draw(worst, result.worst, thumbnails(model, split, rows) if rows else None)
    if min_accuracy is not None and result.dacc < min_accuracy:
        raise WvpromptError(
            f"DAcc is below {min_accuracy}: {result.confusion.trace():,} of {result.images:,} "
            f"images are right, which is {result.dacc:.4f}."
        )


def report(file: PromptPath, worst: Worst = None, as_json: AsJson = False) -> None:
    """Show the report of the job that made a prompt. It reads the prompt's bundle."""
    _require_room(worst)
    bundle = wvprompt.load_bundle(file)
    found = bundle.report
    if as_json:
        print_json(found)
    else:
        if found.labelled:
            print_classes(found.per_class)
            print_mistakes(bundle.prompt.header.classes, found.confusion_counts, found.worst)
            say()
        print_report(found)
    if worst and not found.confusion_counts:
        raise WvpromptError("This job kept no images. Draw them with `wvprompt evaluate --worst`.")
    if worst:
        _draw(worst, found.worst, bundle.thumbnails)


def _require_room(picture: Path | None) -> None:
    if picture and picture.suffix.lower() != ".png":
        raise BadParameter("--worst writes a PNG, so give a name that ends in .png.")
    if picture:
        require_new(picture)


def _draw(path: Path, worst: list["Mistake"], thumbnails: Iterable[Any] | None) -> None:
    """Save a picture of the mistakes, numbered as in the table, which has their full names."""
    from wvprompt_cli.pictures import draw

    captions = [
        [f"{n}. {Path(m.image).name}", f"label: {m.label}", f"answer, {m.score:.0%}: {m.answer}"]
        for n, m in enumerate(worst, 1)
    ]
    panels = [] if thumbnails is None else [*zip(captions, thumbnails, strict=True)]
    save(path, draw("The most confident wrong answers" if worst else "No answer was wrong", panels))
    note(f"Wrote {path}.")


def _bundle_beside(file: Path, required: bool) -> "wvprompt.Bundle | None":
    """Load the file's bundle, if any. An unreadable one is only a warning, unless `required`."""
    from wvprompt.formats.bundle import find_bundle

    try:
        return wvprompt.load_bundle(file) if find_bundle(file) else None
    except (WvpromptError, OSError) as error:
        if required:
            raise
        note(f"Warning: the job's report cannot be shown. {error}")
        return None
