"""Gives marks to a classifier that its owner already has, from images that need no labels.

The model's own answers stand in for labels. The job is then the one that marks any prompt.
"""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from wvprompt.errors import InvalidInputError, TooLargeError
from wvprompt.formats.bundle import Bundle
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.pipeline import local
from wvprompt.pipeline.planning import plan_recipe
from wvprompt.progress import Progress, Update, silent
from wvprompt.prompting.datasets.dataset import OWN_ANSWERS, Dataset, Example, Labels, some
from wvprompt.prompting.datasets.files import File
from wvprompt.prompting.datasets.opening import assemble
from wvprompt.prompting.datasets.sources import is_hidden, may_be_image, read_path

if TYPE_CHECKING:
    from wvprompt.prompting.importing.answers import Fitting

# The marks make one candidate from each image, so they have no use for more than the maximum.
FEWEST_IMAGES, MOST_IMAGES = 60, 5000
_AT_ONCE = 64


def protect(
    model: str | Path,
    images: str | Path,
    out: str | Path,
    *,
    classes: Sequence[str] | None = None,
    canvas: int | None = None,
    fit: "Fitting | None" = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    base: str | Path | None = None,
    progress: Progress = silent,
    **marks: Any,
) -> Bundle:
    """Mark a PEFT adapter or a whole ViT or ResNet, and write `out` and its bundle as `train` does.

    `images` is a folder or an archive. `marks` are a recipe's `code_bits`, `code_strength`, `seal`
    and `licence_cap`. The other arguments add to, or override, what the model's files say.
    """
    local.require_unused(Path(out))
    files = image_files(images)

    # These load torch, which the refusals above should not wait for.
    from wvprompt.prompting.importing.answers import Answers
    from wvprompt.prompting.importing.models import read_model

    given = Answers(
        str(base) if base else None, list(classes or ()), canvas=canvas, fit=fit, mean=mean, std=std
    )
    file = read_model(Path(model).expanduser(), given)

    def opener(_: str | Path) -> Dataset:
        dataset = labelled_by(file, files, progress)
        for warning in dataset.warnings:
            warnings.warn(warning, stacklevel=4)
        return dataset

    recipe = plan_recipe(None, marks, file)
    return local.train(images, out, recipe, start=file, opener=opener, progress=progress)


def image_files(source: str | Path) -> list[File]:
    """The images at any depth in `source`, or a repeatable sample if there are very many."""
    if not Path(source).expanduser().exists():
        raise InvalidInputError(f"There is no folder or archive of images at {str(source)!r}.")
    files = [file for file in read_path(source)[1] if may_be_image(file) and not is_hidden(file)]
    _require_enough(len(files))
    return sorted(files, key=lambda file: sha256(file.path.encode()).digest())[:MOST_IMAGES]


def labelled_by(file: PromptFile, images: Sequence[File], progress: Progress = silent) -> Dataset:
    """Make a dataset of the readable images, each labelled with the class that `file` gives it."""
    from wvprompt.prompting.prompt import Prompt

    prompt, examples = Prompt(file), list[Example]()
    for start in range(0, len(images), _AT_ONCE):
        progress(Update("labelling images", start, len(images)))
        fitted = {}
        for image in images[start : start + _AT_ONCE]:
            with suppress(InvalidInputError, TooLargeError):
                fitted[image] = prompt.geometry.prepare(image.read())
        labels = prompt.classify(np.stack([*fitted.values()])) if fitted else []
        examples += [
            Example(image, label, origin=OWN_ANSWERS)
            for image, label in zip(fitted, labels, strict=True)
        ]
    _require_enough(len(examples))
    _require_sense(examples, prompt.classes)
    dataset = assemble("images", Labels(examples), True, progress, settled=True)
    unread = {*images} - {example.file for example in examples}
    left_out = f"Files that are no images are left out: {some(sorted(f.path for f in unread))}."
    return replace(dataset, warnings=[*dataset.warnings, *[left_out] * bool(unread)])


def _require_enough(count: int) -> None:
    if count < FEWEST_IMAGES:
        raise InvalidInputError(
            f"The marks need {FEWEST_IMAGES} images of the model's task, and there are {count}. "
            "Give some hundreds or more, in a folder, a zip or a tar. They need no labels."
        )


def _require_sense(examples: Sequence[Example], classes: Sequence[str]) -> None:
    """Refuse implausible answers, the only sign of misordered classes or a wrong image size."""
    advice = (
        "Check that these are images of its task, and that `classes`, `canvas`, `fit`, `mean` and "
        "`std` are those that it was trained with."
    )
    if len(answers := {example.label for example in examples}) < 2:
        raise InvalidInputError(f"The model calls every image {some(answers)}. {advice}")
    folders = [(example.file.folder.rpartition("/")[2], example.label) for example in examples]
    right = [folder == label for folder, label in folders if folder in classes]
    if len(right) >= FEWEST_IMAGES and np.mean(right) < min(0.5, 1.5 / len(classes)):
        raise InvalidInputError(
            "The images lie in folders that are named for the model's classes, and it gives only "
            f"{np.mean(right):.0%} of them their folder's class. {advice}"
        )
