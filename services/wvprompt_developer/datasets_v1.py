"""The labels of a dataset that was stored under version 1 of the reading rules.

Only the archive was stored, so its labels must be derived again, exactly as when its prompts were
trained, guesses included. Never edit these rules. They check nothing, because the archive passed
every check when it was stored.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import PurePosixPath

from bs4 import UnicodeDammit

from wvprompt.prompting.datasets.dataset import Example
from wvprompt.prompting.datasets.files import File, tidy
from wvprompt.prompting.datasets.names import SplitName, fold
from wvprompt.prompting.datasets.records import Row, csv_rows

_PARTS: dict[SplitName, set[str]] = {
    "train": {"train", "training"},
    "val": {"val", "valid", "validation", "dev"},
    "test": {"test", "testing"},
}
_NOT_AN_IMAGE = re.compile(
    r"\.(txt|md|rst|csv|tsv|json|jsonl|xml|ya?ml|html?|pdf|xlsx?|docx?|py|ipynb|log|xmp|aae)$"
    r"|(^|/)(readme|licen[cs]e|notice|copying)$",
    re.IGNORECASE,
)
_LABEL = re.compile(r"\b(labels?|class(es|name|id)?|category|target)\b")
_SPLIT = re.compile(r"(data ?)?(split|set|subset|partition)")
_EXTENSION = re.compile(r"\.[A-Za-z][A-Za-z0-9]{1,3}$")

_Placed = list[tuple[list[str], File]]
_Find = Callable[[str, File], list[File]]


def examples_of(files: Sequence[File]) -> list[Example]:
    files = [file for file in files if "/." not in f"/{file.path}" and file.name]
    images = [file for file in files if not _NOT_AN_IMAGE.search(file.path)]
    find, listed = _finder(images), dict[str, Example]()
    for table in files:
        if table.path.lower().endswith((".csv", ".tsv")) and "submission" not in table.path.lower():
            for example in _by_table(table, find):
                if listed.setdefault(example.file.path, example).split == "train":
                    listed[example.file.path] = example
    return list(listed.values()) or _by_folder(images)


def _part(name: str) -> SplitName | None:
    parts = [p for p, words in _PARTS.items() if words & set(re.findall("[a-z]+", name.lower()))]
    return parts[0] if len(parts) == 1 else None


def _by_folder(images: list[File]) -> list[Example]:
    placed = _unwrap([(file.path.split("/")[:-1], file) for file in images])
    parts = {top: part for top in {folders[0] for folders, _ in placed} if (part := _part(top))}
    nested = {folders[0] for folders, _ in placed if len(folders) > 1}
    flat = {folders[0] for folders, _ in placed if len(folders) == 1}
    alone = not (nested - parts.keys() or flat & parts.keys())
    if not (nested & parts.keys() and (len(parts) >= 2 or alone)):
        return [Example(file, folders[0]) for folders, file in placed]
    return [
        Example(file, folders[0], part)
        for top, part in sorted(parts.items())
        for folders, file in _unwrap([(path[1:], file) for path, file in placed if path[0] == top])
    ]


def _unwrap(placed: _Placed) -> _Placed:
    while True:
        placed = [item for item in placed if item[0]]
        if len({path[0] for path, _ in placed}) != 1 or not any(path[1:] for path, _ in placed):
            return placed
        placed = [(path[1:], file) for path, file in placed]


def _finder(images: list[File]) -> _Find:
    by_path, by_ending = {file.path: [file] for file in images}, dict[str, list[File]]()
    for file in images:
        *folders, name = fold(file.path).split("/")[-4:]
        stem = PurePosixPath(name).stem
        for last in {name, stem, (stem.lstrip("0") or "0") if stem.isdigit() else stem}:
            for start in range(len(folders) + 1):
                by_ending.setdefault("/".join([*folders[start:], last]), []).append(file)

    def find(cell: str, table: File) -> list[File]:
        parts, home = tidy(cell).split("/"), table.path.split("/")[:-1]
        found = by_path.get("/".join(home + parts)) or by_ending.get(fold("/".join(parts[-4:])), [])
        if 1 < len(found) <= 3 and (part := _part(table.stem)):
            return [file for file in found if part in map(_part, file.folder.split("/"))] or found
        starts = range(max(1, len(parts) - 4), len(parts))
        paths = ("/".join(home + parts[start:]) for start in starts)
        return found or next(filter(None, map(by_path.get, paths)), [])

    return find


def _by_table(table: File, find: _Find) -> Iterator[Example]:
    text = UnicodeDammit(table.read(), user_encodings=["utf-8", "windows-1252"]).unicode_markup
    score, delimiter, name = max(
        (sum(1 + bool(_EXTENSION.search(cell)) for cell in cells if find(cell, table)), mark, -c)
        for mark in ",;\t|"
        for sample in [list(islice(csv_rows(text or "", mark), 200))]
        for c in range(min(max((len(row.cells) for row in sample), default=1), 100))
        for cells in [{row[c] for row in sample}]
    )
    if not score:
        return
    name, rows = -name, list(csv_rows(text or "", delimiter))
    first = next(index for index, row in enumerate(rows) if find(row[name], table))
    last = max(index for index, row in enumerate(rows) if find(row[name], table))
    above = [row for row in rows[:first] if len(row.cells) > 1 and not _EXTENSION.search(row[name])]
    headed = [row for row in above if _LABEL.search(_words(" ".join(row.cells)))]
    header = (headed or above or [Row(0, [])])[-1]
    rows = [
        row
        for index, row in enumerate(rows)
        if row.line > header.line and row.cells != header.cells and row[name]
        if first <= index <= last or _EXTENSION.search(row[name])
    ]
    titles = Row(0, [_words(cell) for cell in header.cells])
    split = next((c for c, title in enumerate(titles.cells) if _SPLIT.fullmatch(title)), None)
    others = sorted({c for row in rows for c, cell in enumerate(row.cells) if cell} - {name, split})
    if columns := [c for c in others if _LABEL.search(titles[c])]:
        exact = next((c for c in columns if titles[c] == "label"), columns[0])
        columns = [c for c in columns if _agree(rows, exact, c)]
    elif len(columns := others) != 1:
        return
    label = min(columns, key=lambda column: rows[0][column].isdigit())
    for row in rows:
        for file in find(row[name], table) if row[label] else ():
            folders = [folder for folder in file.folder.split("/")[::-1] if folder != row[label]]
            said = ["" if split is None else row[split], table.stem, *folders]
            yield Example(file, row[label], next(filter(None, map(_part, said)), "train"))


def _words(heading: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", heading).lower()))


def _agree(rows: list[Row], first: int, second: int) -> bool:
    pairs = {(row[first], row[second]) for row in rows}
    return len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs})
