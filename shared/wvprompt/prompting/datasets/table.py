"""Labels and splits from CSV files that list the images."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from wvprompt.errors import InvalidInputError
from wvprompt.prompting.datasets.dataset import some
from wvprompt.prompting.datasets.files import File
from wvprompt.prompting.datasets.finder import Finder
from wvprompt.prompting.datasets.layout import Example, Part, part_named
from wvprompt.prompting.datasets.sheet import LABEL_HEADING, Row, Sheet, read_sheet

_SPLIT_HEADING = re.compile(r"(data ?)?(split|set|subset|partition)")
_NAME_THE_COLUMN = "Head the column of labels `label`."


def is_table(path: str) -> bool:
    # A competition's sample submission lists the test images, with made-up labels.
    return path.lower().endswith((".csv", ".tsv")) and "submission" not in path.lower()


def label_by_table(
    tables: Sequence[File], images: Sequence[File], by_folder: Sequence[Example]
) -> list[Example]:
    """The labels that the CSV files give or, if they are about something else, `by_folder`."""
    finder = Finder(images)
    folders = {example.file.path: example.label for example in by_folder}
    class_folders = len({label for label in folders.values() if not part_named(label)}) > 1
    examples: dict[str, Example] = {}
    for table in tables:
        sheet = read_sheet(table, finder)
        column = _label_column(sheet, class_folders) if sheet else None
        if sheet is None or column is None:
            continue
        guessed = sheet.headings and not any(map(LABEL_HEADING.search, sheet.headings))
        for row, example in _examples(sheet, column, finder):
            path, label = example.file.path, example.label
            if guessed and class_folders and folders.get(path, label) != label:
                raise _fault(
                    sheet,
                    row,
                    f"{path!r} is in the folder {folders[path]!r}, and {label!r} may or may not "
                    f"be its label. {_NAME_THE_COLUMN} To use the folders, remove the CSV.",
                )
            earlier = examples.setdefault(path, example)
            if earlier.label != label:
                raise _fault(sheet, row, f"{path!r} is both {earlier.label!r} and {label!r}.")
            if earlier.part == "train":
                examples[path] = example
    if not examples and not class_folders:
        raise InvalidInputError(
            f"No row of {some([table.path for table in tables])} has both the name of an image "
            "that is in the dataset, and a label."
        )
    return list(examples.values() or by_folder)


def _label_column(sheet: Sheet, class_folders: bool) -> int | None:
    filled = {index for row in sheet.rows for index, cell in enumerate(row.cells) if cell}
    others = sorted(filled - {sheet.name_column, _split_column(sheet)})
    headings = Row(0, sheet.headings)
    if headed := [column for column in others if LABEL_HEADING.search(headings[column])]:
        if exact := [column for column in headed if headings[column] == "label"]:
            headed = [column for column in headed if _agree(sheet, exact[0], column)]
        if not all(_agree(sheet, headed[0], column) for column in headed):
            names = some([headings[column] for column in headed])
            raise _fault(sheet, None, f"any of {names} may be the label. {_NAME_THE_COLUMN}")
        # Of a class's number and its name, take the name.
        return min(headed, key=lambda column: sheet.rows[0][column].isdigit())
    if len(others) > 1 and not class_folders:
        raise _fault(sheet, None, f"several columns may hold the label. {_NAME_THE_COLUMN}")
    return others[0] if len(others) == 1 else None


def _agree(sheet: Sheet, first: int, second: int) -> bool:
    """Whether two columns group the images in the same way."""
    pairs = {(row[first], row[second]) for row in sheet.rows}
    return len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs})


def _split_column(sheet: Sheet) -> int | None:
    matches = (index for index, text in enumerate(sheet.headings) if _SPLIT_HEADING.fullmatch(text))
    return next(matches, None)


def _examples(sheet: Sheet, column: int, finder: Finder) -> Iterator[tuple[Row, Example]]:
    split_column = _split_column(sheet)
    sheet_part = part_named(PurePosixPath(sheet.file.path).stem)
    for row in sheet.rows:
        name, label = row[sheet.name_column], row[column]
        if len(row.cells) > len(sheet.headings) == column + 1:
            raise _fault(sheet, row, "it has more cells than the header. Put the label in quotes.")
        if not label:
            continue
        found = finder.find(name, sheet.file) or [_missing(name, sheet, row)]
        if len(found) > 1:
            paths = some([file.path for file in found])
            raise _fault(sheet, row, f"{name!r} may be any of {paths}. Give its folder too.")
        part = sheet_part or _folder_part(found[0], label)
        if split_column is not None and row[split_column]:
            part = part_named(row[split_column])
            if part is None:
                raise _fault(sheet, row, f"{row[split_column]!r} is not train, val or test.")
        yield row, Example(found[0], label, part or "train")


def _folder_part(file: File, label: str) -> Part | None:
    folders = [folder for folder in file.path.split("/")[:-1] if folder != label]
    return next(filter(None, map(part_named, reversed(folders))), None)


def _missing(name: str, sheet: Sheet, row: Row) -> File:
    """Stands in for a listed image that is not there, to be reported with the broken ones."""

    def read() -> bytes:
        raise InvalidInputError(f"Line {row.line} of {sheet.file.path!r} lists it; it is missing.")

    return File(name, read)


def _fault(sheet: Sheet, row: Row | None, message: str) -> InvalidInputError:
    return InvalidInputError(f"{sheet.file.path!r}{f', line {row.line}' if row else ''}: {message}")
