"""The cells of a CSV, a JSON Lines file or a Parquet file, as text."""

import csv
import io
import json
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from wvprompt.errors import InvalidInputError, TooLargeError
from wvprompt.images import MAX_IMAGE_BYTES
from wvprompt.prompting.datasets.files import MAX_ENTRIES, MAX_PARQUET_BYTES, File

MAX_ROWS = 2 * MAX_ENTRIES
MAX_CELLS = 32 * MAX_ROWS
_TOO_MUCH = "It expands too far. Keep only the images and labels, in smaller row groups."


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    cells: list[str]

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def csv_rows(text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for record in reader:
            _check_size(reader.line_num, 1)
            cells = [_text(cell) for cell in record]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Row(reader.line_num, cells)
    except csv.Error as error:
        raise InvalidInputError(f"Line {reader.line_num} cannot be read: {error}.") from error


def json_rows(text: str) -> list[Row]:
    """Parse JSON Lines into rows. The first row holds the keys."""
    records: dict[int, dict[str, object]] = {}
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        _check_size(number, 1)
        try:
            records |= {number: _plain({**json.loads(line)})} if line.strip() else {}
        except (ValueError, TypeError, AttributeError, RecursionError):
            raise InvalidInputError(
                f"Line {number} is not one JSON object with a row's cells."
            ) from None
    keys = list({key: None for record in records.values() for key in record})
    _check_size(len(records), len(keys))
    rows = [Row(line, [_text(record.get(k)) for k in keys]) for line, record in records.items()]
    return [Row(0, [_text(key) for key in keys]), *rows]


def _plain(record: dict[str, Any]) -> dict[str, Any]:
    """Flatten a record of Vertex AI or SageMaker, which nest their labels. Others pass through."""
    if "imageGcsUri" in record:
        found = record.get("classificationAnnotations") or [record.get("classificationAnnotation")]
        use = (record.get("dataItemResourceLabels") or {}).get("aiplatform.googleapis.com/ml_use")
        names = [each.get("displayName") for each in found if each]
        return {"image": record["imageGcsUri"], "label": names, "split": use}
    about = {k.removesuffix("-metadata"): v for k, v in record.items() if k.endswith("-metadata")}
    if not ("source-ref" in record and about):
        return record
    # Each labelling job adds a key of its own. One that failed on this image names no class.
    jobs = {
        job: [*filter(None, [facts.get("class-name"), *facts.get("class-map", {}).values()])]
        for job, facts in about.items()
        if "image-classification" in facts.get("type", "image-classification")
    }
    names = sorted({name for each in jobs.values() for name in each})
    others = {k: v for k, v in record.items() if k.removesuffix("-metadata") not in about}
    return {"label": names} | others | jobs


def parquet_rows(file: File, keep: Callable[[str, bytes], None]) -> Iterator[Row]:
    """Yield a Parquet file's header and rows. An image goes to `keep`, and its cell names it."""
    import pyarrow
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(file.read()))
        about, schema = table.metadata, table.schema_arrow
        _check_size(about.num_rows, about.num_columns)
        groups = [about.row_group(index) for index in range(about.num_row_groups)]
        largest = max((group.total_byte_size for group in groups), default=0)
        values = sum(g.column(c).num_values for g in groups for c in range(g.num_columns))
        if largest > MAX_PARQUET_BYTES or values > MAX_CELLS:
            raise TooLargeError(_TOO_MUCH)
        # Hugging Face stores a class as its number, or -1 for none, and the names in the schema.
        info = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
        names = {
            column: dict(enumerate(feature["names"]))
            for column, feature in (info.get("features") or {}).items()
            if "names" in feature
        }
        yield Row(0, [_text(name) for name in schema.names])
        # One stored value may be as large as its row group, and be repeated in every row.
        batches = table.iter_batches(min(256, 2**26 // max(1, largest) + 1), use_threads=False)
        room = 4 * MAX_IMAGE_BYTES
        for line, record in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
            for column, value in record.items():
                if isinstance(value, dict) and "bytes" in value:
                    value = record[column] = value["bytes"] or value.get("path")
                if isinstance(value, bytes):
                    record[column] = f"{file.name}/row {line}, column {schema.names.index(column)}"
                    keep(record[column], value)
                elif column in names:
                    record[column] = names[column].get(value)
            row = Row(line, [_text(value) for value in record.values()])
            if (room := room - sum(map(len, row.cells))) < 0:
                raise TooLargeError(_TOO_MUCH)
            yield row
    except (pyarrow.ArrowException, OSError, ValueError, TypeError, AttributeError) as error:
        raise InvalidInputError(f"It cannot be read as Parquet: {error}") from error


def _check_size(rows: int, columns: int) -> None:
    if rows > MAX_ROWS or rows * columns > MAX_CELLS:
        raise TooLargeError(f"It has over {MAX_ROWS:,} rows, or {MAX_CELLS:,} cells.")


def _text(value: Any) -> str:
    if isinstance(value, list) and len(value) < 2:
        value = value[0] if value else None
    return "" if value is None else unicodedata.normalize("NFC", str(value)).strip()
