"""Makes prompt files from linear heads, other projects' checkpoints, and existing classifiers.

`reading` opens a checkpoint and runs nothing in it. `pixels`, `vpt` or `heads` converts it, using
the owner's `answers` for what it does not record. `checking` tries the result on labelled images.
`models` and `adapters` convert a whole model or a PEFT adapter, for `wvprompt protect`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from wvprompt.errors import InvalidInputError, UnrecordedError, explain
from wvprompt.formats.backbone_folders import name_of
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.prompting.datasets import open_dataset
from wvprompt.prompting.importing import heads, pixels, vpt
from wvprompt.prompting.importing.answers import Answers
from wvprompt.prompting.importing.checking import check_import
from wvprompt.prompting.importing.reading import read

__all__ = ["UnrecordedError", "check_import", "import_checkpoint"]


def import_checkpoint(
    path: str | Path | Mapping[str, Any],
    *,
    backbone: str | Path | None = None,
    classes: Sequence[str] | None = None,
    images: str | Path | None = None,
    **options: Any,
) -> PromptFile:
    """Convert a checkpoint to a prompt with the same labels. `path` may be a dict of its arrays.

    `options` are the other fields of `Answers`, as `wvprompt import` takes them. With `images`,
    which are a labelled dataset, a prompt that fails on them is refused.
    """
    tensors, recorded = read(path)
    name = name_of(backbone) if backbone else None
    named = [] if classes is None else list(classes)
    answers = Answers(name, named, **options).with_recorded(recorded)
    try:
        file = (
            pixels.convert(tensors, answers)
            or vpt.convert(tensors, answers)
            or heads.convert(tensors, answers)
        )
    except ValidationError as error:
        raise InvalidInputError(f"The checkpoint cannot be a prompt: {explain(error)}") from error
    if images is not None:
        check_import(file, open_dataset(images))
    return replace(file, untraceable="uncoded")
