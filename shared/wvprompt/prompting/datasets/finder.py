"""Finds the image that a table's cell names."""

import re
from collections.abc import Sequence
from functools import cached_property
from urllib.parse import unquote

from wvprompt.prompting.datasets.files import File, tidy
from wvprompt.prompting.datasets.names import fold

_DEPTH = 4
_ADDRESS = re.compile(r"(?:.*/data/local-files/\?d=|[a-z0-9]+://)([^?]+)")
_LABEL_STUDIO_UPLOAD = re.compile(r"(?:.*/)?upload/\d+/[0-9a-f]{8}-(.+)")


def has_extension(cell: str) -> bool:
    return bool(re.search(r"\.[A-Za-z][A-Za-z0-9]{1,3}$", cell))


class Finder:
    """Matches the end of a path, in any letter case, with or without its extension."""

    def __init__(self, images: Sequence[File]) -> None:
        self._images = images
        self.by_path = {file.path: file for file in images}
        self._folders = {
            fold(n) for folder in {f.folder for f in images} for n in folder.split("/")
        }

    def find(self, cell: str, table: File) -> list[File]:
        """The images that the cell may mean. More than one makes it ambiguous."""
        if found := self._find(cell, table):
            return found
        if upload := _LABEL_STUDIO_UPLOAD.match(cell):
            return self._find(unquote(upload[1]), table)
        address = _ADDRESS.match(cell)
        return self._find(unquote(address[1]), table) if address else []

    def _find(self, cell: str, table: File) -> list[File]:
        parts, home = tidy(cell).split("/"), table.path.split("/")[:-1]
        # The cell may be a path on its author's machine, so try its shorter endings too.
        for start in (0, *range(max(1, len(parts) - _DEPTH), len(parts))):
            whole = "/".join(home + parts[start:])
            # But a missing `cat/1.png` is not `dog/1.png`.
            if start == len(parts) - 1 > 0 and fold(parts[-2]) in self._folders:
                break
            if exact := self.by_path.get(whole):
                return [exact]
            for ending in (whole, "/".join(parts[start:])):
                if found := self._by_ending.get(fold(ending).removesuffix(".0")):
                    return found
        return []

    @cached_property
    def _by_ending(self) -> dict[str, list[File]]:
        index: dict[str, list[File]] = {}
        for file in self._images:
            *folders, name = fold(file.path).split("/")[-_DEPTH:]
            stem = fold(file.stem)
            # A spreadsheet saves the name 007 as 7, and Label Studio `a (1).png` as `a_1.png`.
            number = (stem.lstrip("0") or "0") if stem.isdigit() else stem
            for last in {name, stem, number, re.sub(r"[^-\w.]", "", name.replace(" ", "_"))}:
                for start in range(len(folders) + 1):
                    index.setdefault("/".join([*folders[start:], last]), []).append(file)
        return index
