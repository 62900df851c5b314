"""Datasets: checked as they arrive, and kept as the archive that was sent."""

import hashlib
import io
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from wvprompt import images
from wvprompt.errors import NotFoundError
from wvprompt.files import scratch
from wvprompt.formats.dataset_options import DatasetOptions
from wvprompt.progress import Progress
from wvprompt.prompting.datasets import Dataset, open_dataset
from wvprompt.prompting.datasets.dataset import Labels
from wvprompt.prompting.datasets.files import expanding_at_most, list_files
from wvprompt.prompting.datasets.labelling import label
from wvprompt.prompting.datasets.opening import assemble
from wvprompt.schemas.datasets import BrokenImage, DatasetClass, DatasetContents, DatasetInfo
from wvprompt.server.http.idempotency import IdempotencyKey
from wvprompt.server.store import trash
from wvprompt_developer import datasets_v1
from wvprompt_developer.account import Account
from wvprompt_developer.tables import DatasetRow, SampleRow

SAMPLES_PER_CLASS = 4
SAMPLE_SIDE = 128
BROKEN_SHOWN = 1000
# The version of the rules by which an archive is labelled. Version 1 was not recorded.
VERSION = 3
_UNREAD_IN_VERSION_2 = (".manifest", ".lst", ".ndjson")

# An upload may unpack to `_SPARE_BYTES`, plus `_EXPANSION` times its own size.
_SPARE_BYTES, _EXPANSION = 64 * 2**20, 100


def add_upload(
    account: Account, name: str, archive: IO[bytes], options: DatasetOptions, once: IdempotencyKey
) -> DatasetInfo:
    with scratch(account.context.settings.scratch_folder) as (_, path):
        dataset_id = once.id_for(f"{copy_upload(archive, path)} {name} {options.model_dump_json()}")
        with as_an_upload(path):
            return add_dataset(account, dataset_id, name, options, path)


def add_dataset(
    account: Account, dataset_id: str, name: str, options: DatasetOptions, archive: Path | None
) -> DatasetInfo:
    """Check and store the archive or, if there is none, add the public dataset of that name."""
    context = account.context
    with suppress(NotFoundError):  # A repeated request finds what it made before.
        return dataset_view(account.get(DatasetRow, dataset_id))
    dataset = open_dataset(archive or name, skip_broken=True, **options.model_dump())
    dataset.require_trainable()
    contents, samples = _describe(dataset)
    if archive:
        trash.expect(context, folder_of(dataset_id), DatasetRow, dataset_id)
        with archive.open("rb") as stream:
            context.storage.put(f"{folder_of(dataset_id)}/archive", stream)
    with context.db.write() as session:
        trash.spare(session, folder_of(dataset_id))
        if (row := session.get(DatasetRow, dataset_id)) is None:  # A retry may have come first.
            row = DatasetRow(id=dataset_id, account_id=account.id, name=name, named=not archive)
            row.contents = contents.model_dump() | {"version": VERSION}
            session.add(row)
            session.flush()
            for number, jpeg in enumerate(samples):
                session.add(SampleRow(dataset_id=dataset_id, number=number, jpeg=jpeg))
    return dataset_view(row)


@contextmanager
def opened(account: Account, dataset_id: str, progress: Progress) -> Iterator[Dataset]:
    """Open a dataset for a job. Broken images are skipped, as queueing the job allowed that."""
    row = account.get(DatasetRow, dataset_id)
    if row.named:
        yield open_dataset(row.name, progress=progress)
        return
    with account.context.storage.local(f"{folder_of(dataset_id)}/archive") as path:
        yield reopen(path, row.contents, progress)


def reopen(archive: Path, contents: dict[str, Any], progress: Progress) -> Dataset:
    """Open a stored archive by the rules of its version, so that its labels never change."""
    files = list_files(archive)
    if version := contents.get("version"):
        if version == 2:
            files = [file for file in files if not file.path.lower().endswith(_UNREAD_IN_VERSION_2)]
        classes = [each["name"] for each in contents["classes"]]
        labels = label(files, DatasetOptions(**contents["options"]), classes)
        return assemble(archive.name, labels, True, progress, settled=False)
    broken = {image["path"] for image in contents["broken_images"]}
    examples = datasets_v1.examples_of(files)
    labels = Labels([example for example in examples if example.file.path not in broken])
    return assemble(archive.name, labels, True, progress, settled=True)


def as_an_upload(archive: Path) -> AbstractContextManager[None]:
    """A context in which the archive may unpack only to a multiple of its own size."""
    return expanding_at_most(_SPARE_BYTES + _EXPANSION * archive.stat().st_size)


def dataset_view(row: DatasetRow) -> DatasetInfo:
    return DatasetInfo(id=row.id, name=row.name, created_at=row.created_at, **row.contents)


def copy_upload(upload: IO[bytes], path: Path) -> str:
    """Write the upload to `path`, and return its SHA-256."""
    with path.open("w+b") as file:
        shutil.copyfileobj(upload, file)
        file.seek(0)
        return hashlib.file_digest(file, "sha256").hexdigest()


def folder_of(dataset_id: str) -> str:
    return f"datasets/{dataset_id}"


def _describe(dataset: Dataset) -> tuple[DatasetContents, list[bytes]]:
    classes: list[DatasetClass] = []
    samples: list[bytes] = []
    counts = (split.counts() for split in (dataset.train, dataset.val, dataset.test))
    for index, (name, train, val, test) in enumerate(zip(dataset.classes, *counts, strict=True)):
        shown = np.flatnonzero(dataset.everything.labels == index)[:SAMPLES_PER_CLASS].tolist()
        numbers = list(range(len(samples), len(samples) + len(shown)))
        samples += [_thumbnail(dataset.everything.file(row).read()) for row in shown]
        classes.append(DatasetClass(name=name, train=train, val=val, test=test, samples=numbers))
    contents = DatasetContents(
        images=len(dataset.everything),
        classes=classes,
        broken=len(dataset.skipped),
        broken_images=[
            BrokenImage(path=item.path, reason=item.reason)
            for item in dataset.skipped[:BROKEN_SHOWN]
        ],
        warnings=dataset.warnings,
        origins=dataset.origins,
        options=dataset.options,
    )
    return contents, samples


def _thumbnail(data: bytes) -> bytes:
    image, buffer = images.decode(data, side=SAMPLE_SIDE), io.BytesIO()
    image.thumbnail((SAMPLE_SIDE, SAMPLE_SIDE))
    image.save(buffer, "JPEG", quality=90)
    return buffer.getvalue()
