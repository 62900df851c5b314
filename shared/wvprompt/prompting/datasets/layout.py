"""Labels and splits from the names of folders."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from wvprompt.prompting.datasets.files import File

Part = Literal["train", "val", "test"]

_PARTS: dict[str, Part] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
}
# Notes and annotations travel with images. Any other file is taken for one, and checked.
_NOT_AN_IMAGE = re.compile(
    r"\.(txt|md|rst|csv|tsv|json|jsonl|xml|ya?ml|html?|pdf|xlsx?|docx?|py|ipynb|log|xmp|aae)$"
    r"|(^|/)(readme|licen[cs]e|notice|copying)$",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Example:
    file: File
    label: str
    part: Part = "train"


def may_be_image(file: File) -> bool:
    return not _NOT_AN_IMAGE.search(file.path)


def part_named(name: str) -> Part | None:
    """The split that a name such as `Validation` or `seg_train` stands for."""
    parts = {_PARTS[word] for word in re.findall("[a-z]+", name.lower()) if word in _PARTS}
    return parts.pop() if len(parts) == 1 else None


def label_by_folder(files: Sequence[File]) -> list[Example]:
    """Reads `[wrapper/...][split/]class/[anything/...]image`, and leaves out other files."""
    placed = _unwrap([(file.path.split("/")[:-1], file) for file in files])
    tops = {folders[0] for folders, _ in placed}
    parts = {top: part for top in tops if (part := part_named(top))}
    # `train` may also be a class, of railway trains, and is then laid out as the others are.
    nested = {folders[0] for folders, _ in placed if len(folders) > 1}
    flat = {folders[0] for folders, _ in placed if len(folders) == 1}
    unlike_the_others = not (nested - parts.keys() or flat & parts.keys())
    if not (nested & parts.keys() and (len(parts) >= 2 or unlike_the_others)):
        return [Example(file, folders[0]) for folders, file in placed]
    return [
        Example(file, folders[0], part)
        for top, part in sorted(parts.items())
        for folders, file in _unwrap(
            [(folders[1:], file) for folders, file in placed if folders[0] == top]
        )
    ]


def _unwrap(placed: list[tuple[list[str], File]]) -> list[tuple[list[str], File]]:
    """Step into a lone folder for as long as it holds further folders."""
    while True:
        placed = [(folders, file) for folders, file in placed if folders]
        alone = len({folders[0] for folders, _ in placed}) == 1
        if not (alone and any(len(folders) > 1 for folders, _ in placed)):
            return placed
        placed = [(folders[1:], file) for folders, file in placed]
