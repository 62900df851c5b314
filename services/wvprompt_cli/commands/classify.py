"""`wvprompt classify`: labels from a provider, or from a prompt file on this machine."""

import csv
import gc
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Exit, Option

import wvprompt
from wvprompt.allocator import keep_freed_memory
from wvprompt.errors import InvalidInputError, TooLargeError
from wvprompt.files import as_cell, replacing, require_new
from wvprompt.progress import Update
from wvprompt_cli.connecting import Provider
from wvprompt_cli.options import AsJson
from wvprompt_cli.output import note, print_json, print_table, progress_bar, say
from wvprompt_cli.reading import read_bytes

if TYPE_CHECKING:
    from wvprompt.prompting.datasets.files import File

_AT_ONCE = 64
_REQUEST_BYTES = 8 * 2**20  # A request is sent once its images reach this size.
_DECODERS = min(8, os.cpu_count() or 1)
_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")
_UNUSABLE = (InvalidInputError, TooLargeError)


@dataclass
class _Result:
    image: str
    label: str | None = None
    top: dict[str, float] = field(default_factory=dict)  # Only a local file gives scores.
    error: str | None = None


def classify(
    images: Annotated[list[Path], Argument(exists=True, help="Images, folders, zips or tars.")],
    provider: Provider,
    task: Annotated[str | None, Option(help="Ask the provider's task of this name.")] = None,
    prompt: Annotated[
        Path | None, Option(exists=True, dir_okay=False, help="Run this prompt file here instead.")
    ] = None,
    out: Annotated[
        Path | None, Option("--csv", dir_okay=False, help="Write a row for each image here.")
    ] = None,
    top_k: Annotated[
        int | None, Option(min=1, help="With --prompt, give so many classes, with their scores.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Label images, or every image in a folder or an archive.

    An image that cannot be read is named, the rest are labelled, and the exit code is 1.
    """
    if bool(task) == bool(prompt):
        raise BadParameter("Give either --task NAME or --prompt FILE.")
    if task and top_k:
        raise BadParameter("The provider gives labels alone. --top-k needs --prompt FILE.")
    if out:
        require_new(out)
    files = [file for path in images for file in _files(path)]
    if prompt:
        model = _load(prompt)
        ranks = min(top_k or 1, len(model.classes))
        results = _run_here(model, files, ranks)
    else:
        ranks, results = 0, _ask_provider(provider.client, str(task), files)

    kept, failed = [], 0
    with progress_bar() as progress:
        for done, result in enumerate(_writing(out, ranks, results) if out else results, 1):
            if result.error:
                note(f"Error: {result.image}: {result.error}")
                failed += 1
            if as_json or not out:
                kept.append(result)
            progress(Update("classifying", done, len(files)))

    if as_json:
        top = {"top": [each.top or None for each in kept]} if top_k else {}
        print_json(images=[e.image for e in kept], labels=[e.label for e in kept], **top)
    elif out:
        say(f"Wrote {out}, with labels for {len(files) - failed:,} of {len(files):,} images.")
    elif top_k and failed < len(files):
        rows = [(e.image, label, f"{score:.1%}") for e in kept for label, score in e.top.items()]
        print_table(["image", "label", "score"], rows)
    elif failed < len(files):
        print_table(["image", "label"], [(each.image, each.label) for each in kept if each.label])
    raise Exit(1 if failed else 0)


def _files(path: Path) -> list["File"]:
    """List the images at `path`, at any depth, by a dataset's rules. None is read yet."""
    from wvprompt.images import MAX_IMAGE_BYTES
    from wvprompt.prompting.datasets.files import File, list_files
    from wvprompt.prompting.datasets.sources import is_hidden, may_be_image

    if not (path.is_dir() or path.name.lower().endswith(_ARCHIVES)):
        return [File(str(path), partial(read_bytes, path, MAX_IMAGE_BYTES))]
    found = [file for file in list_files(path) if may_be_image(file) and not is_hidden(file)]
    if not found:
        raise InvalidInputError(f"There is no image in {path}.")
    return [File(str(path / file.path), file.read) for file in found]


def _load(path: Path) -> "wvprompt.Prompt":
    """Load a prompt with the garbage collector off. It would take a fifth of a short run's time."""
    keep_freed_memory()
    gc.disable()
    try:
        return wvprompt.Prompt.load(path)
    finally:
        gc.freeze()
        gc.enable()


def _run_here(model: "wvprompt.Prompt", files: Sequence["File"], ranks: int) -> Iterator[_Result]:
    def prepare(file: "File") -> Any:
        """The image as an array, or the reason why it cannot be read."""
        try:
            return model.geometry.prepare(file.read())
        except _UNUSABLE as error:
            return str(error)

    with ThreadPoolExecutor(_DECODERS) as decoders:
        for start in range(0, len(files), _AT_ONCE):
            prepared = list(decoders.map(prepare, batch := files[start : start + _AT_ONCE]))
            tops = iter(model.top_k([one for one in prepared if not isinstance(one, str)], ranks))
            for file, one in zip(batch, prepared, strict=True):
                if isinstance(one, str):
                    yield _Result(file.path, error=one)
                else:
                    yield _Result(file.path, next(iter(top := next(tops))), top)


def _ask_provider(
    provider: "wvprompt.ProviderClient", task: str, files: Sequence["File"]
) -> Iterator[_Result]:
    def label(batch: list[tuple[_Result, bytes]]) -> None:
        """Label a batch. One bad image fails its whole request, so bisect to find that image."""
        try:
            labels = provider.classify_many(task, [data for _, data in batch]) if batch else []
            for (result, _), answer in zip(batch, labels, strict=True):
                result.label = answer
        except _UNUSABLE as error:
            if len(batch) == 1:
                batch[0][0].error = str(error)
            else:
                label(batch[: len(batch) // 2])
                label(batch[len(batch) // 2 :])

    waiting: list[tuple[_Result, bytes]] = []
    for done, file in enumerate(files, 1):
        try:
            waiting.append((_Result(file.path), file.read()))
        except _UNUSABLE as error:
            waiting.append((_Result(file.path, error=str(error)), b""))
        size = sum(len(data) for _, data in waiting)
        if len(waiting) == _AT_ONCE or size >= _REQUEST_BYTES or done == len(files):
            label([pair for pair in waiting if not pair[0].error])
            yield from (result for result, _ in waiting)
            waiting.clear()


def _writing(path: Path, ranks: int, results: Iterable[_Result]) -> Iterator[_Result]:
    """Pass each result on, and write it as a row. The CSV file appears once all are written."""
    runners_up = [f"{name}_{rank}" for rank in range(2, ranks + 1) for name in ("label", "score")]
    with replacing(path) as file:
        # Without the byte order mark, Excel reads a name in the machine's own code page.
        text = io.TextIOWrapper(file, "utf-8-sig", "backslashreplace", newline="")
        table = csv.writer(text)
        table.writerow(["image", "label", *["score"] * bool(ranks), *runners_up, "error"])
        for result in results:
            scored = [c for label, score in result.top.items() for c in (label, f"{score:.6f}")]
            cells = scored or [result.label or "", *[""] * (2 * ranks - 1)]
            table.writerow(map(as_cell, [result.image, *cells, result.error]))
            yield result
        text.detach()  # This flushes it, and leaves the file for `replacing` to close.
