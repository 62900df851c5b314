"""Which image a cell of a CSV means."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import PurePosixPath

from wvprompt.prompting.datasets.files import File, tidy
from wvprompt.prompting.datasets.layout import part_named

_DEPTH = 4


def has_extension(cell: str) -> bool:
    return bool(re.search(r"\.[A-Za-z][A-Za-z0-9]{1,3}$", cell))


def fold(text: str) -> str:
    """Erase what a reader overlooks: case, a letter's width and the kind of a space."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


class Finder:
    """Matches the end of a path, in any letter case, with or without its extension."""

    def __init__(self, images: Sequence[File]) -> None:
        self._by_path = {file.path: file for file in images}
        self._by_ending: dict[str, list[File]] = {}
        for file in images:
            *folders, name = fold(file.path).split("/")[-_DEPTH:]
            stem = PurePosixPath(name).stem
            # A spreadsheet takes the name 007 for a number, and saves 7.
            for last in {name, stem, (stem.lstrip("0") or "0") if stem.isdigit() else stem}:
                for start in range(len(folders) + 1):
                    self._by_ending.setdefault("/".join([*folders[start:], last]), []).append(file)

    def find(self, cell: str, table: File) -> list[File]:
        """The images that the cell may mean. More than one makes it ambiguous."""
        parts = tidy(cell).split("/")
        home = table.path.split("/")[:-1]
        if exact := self._by_path.get("/".join(home + parts)):
            return [exact]
        if found := self._by_ending.get(fold("/".join(parts[-_DEPTH:]))):
            return _in_split(found, table) if 1 < len(found) <= 3 else found
        # A path on the author's own machine ends with the path from the CSV.
        for start in range(max(1, len(parts) - _DEPTH), len(parts)):
            if exact := self._by_path.get("/".join(home + parts[start:])):
                return [exact]
        return []


def _in_split(found: list[File], table: File) -> list[File]:
    """`1.png` in `test.csv` means `test/1.png`, not `train/1.png`."""
    part = part_named(PurePosixPath(table.path).stem)
    inside = [file for file in found if part and part in map(part_named, file.path.split("/")[:-1])]
    return inside or found
