"""Trains on this machine, with no server, into a prompt file and its bundle."""

import glob
import hashlib
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from wvprompt.claims.claim import Claim
from wvprompt.errors import ConflictError, InvalidInputError
from wvprompt.files import replacing, require_new, save
from wvprompt.formats.bundle import Bundle, bundle_path, load_source
from wvprompt.formats.dataset_options import Layout
from wvprompt.formats.recipe import Recipe
from wvprompt.pipeline.planning import Start, next_recipe, plan_classes, plan_recipe, recipe_for
from wvprompt.progress import Progress, Update, silent
from wvprompt.prompting.datasets import NAMED_SETS, Dataset, open_dataset

_JOB_DIGITS = 12


class Verifier(Protocol):
    def register(self, claim: Claim) -> object: ...


def _open_and_warn(data: str | Path, **options: Any) -> Dataset:
    dataset = open_dataset(data, **options)
    for warning in dataset.warnings:
        warnings.warn(warning, stacklevel=3)
    return dataset


def train(
    data: str | Path,
    out: str | Path,
    recipe: Recipe | None = None,
    *,
    start: Start = None,
    continue_from: str | Path | Start = None,
    verifier: Verifier | None = None,
    layout: Layout | None = None,
    label_column: str | None = None,
    file_column: str | None = None,
    opener: Callable[..., Dataset] = _open_and_warn,
    progress: Progress = silent,
) -> Bundle:
    """Train a prompt. Write a rehearsal copy, which no audit can trace, to `out`, and the bundle.

    The same call resumes a job that was cut short. With `start`, that prompt only gets new marks.
    With `continue_from`, it is trained further first, and may gain classes. `opener` reads `data`,
    after the check that `out` is free. A `verifier` registers the claim at the end, which dates
    it. Otherwise the first licence does that.
    """
    if start and continue_from:
        raise InvalidInputError("Give either `start` or `continue_from`.")
    if isinstance(continue_from, str | Path):
        continue_from = load_source(continue_from)
    if continue_from:
        start, recipe = continue_from, recipe or next_recipe(None, {}, continue_from)
    out, recipe = Path(out), recipe or plan_recipe(None, {}, start)
    require_unused(out)
    options = {"layout": layout, "label_column": label_column, "file_column": file_column}
    options = start.options_for(data, **options) if isinstance(start, Bundle) else options
    dataset = opener(data, **{name: value for name, value in options.items() if value})
    plan_classes(recipe_for(recipe, start), dataset, start, continues := continue_from is not None)

    from wvprompt.pipeline.stages import TrainingJob  # Late, so that a refusal skips torch.

    stem = bundle_path(out).stem
    job_id = _job_id(dataset, recipe, start, continues)
    checkpoint = out.with_name(f"{stem}.{job_id}.checkpoint")
    saved = checkpoint.read_bytes() if checkpoint.exists() else None
    if saved:
        progress(Update("resuming", 0, 1))
    job = TrainingJob(dataset, recipe, saved, start=start, continues=continues)
    while not job.done:
        job.advance(progress)
        with replacing(checkpoint) as file:
            file.write(job.checkpoint())

    source = data if data in NAMED_SETS else Path(data).expanduser().resolve()
    bundle = replace(job.bundle(), data=str(source), data_options=dataset.options)
    save(bundle_path(out), bundle.to_bytes())
    save(out, bundle.rehearsal_copy().to_bytes())
    for old in out.parent.glob(f"{glob.escape(stem)}.{'[0-9a-f]' * _JOB_DIGITS}.checkpoint"):
        old.unlink()
    if verifier and bundle.claim:
        verifier.register(bundle.claim)
    return bundle


def require_unused(out: Path) -> None:
    if out.suffix == ".bundle" or out.is_dir():
        raise InvalidInputError("Name the prompt file to write, such as prompt.safetensors.")
    if (bundle := bundle_path(out)).exists():
        raise ConflictError(
            f"{bundle} already exists, and may be the only copy of a prompt's secrets. "
            "Choose another name, or move that file."
        )
    require_new(out)


def _job_id(dataset: Dataset, recipe: Recipe, start: Start, continues: bool) -> str:
    """Hash a job for its checkpoint's name. Labels, in image-hash order, identify the dataset."""
    digest = hashlib.sha256(f"{recipe.model_dump_json()}{dataset.classes}".encode())
    digest.update(dataset.train.labels.tobytes())
    if start:
        digest.update((start.prompt if isinstance(start, Bundle) else start).to_bytes())
    if continues:
        digest.update(b"continues")
    return digest.hexdigest()[:_JOB_DIGITS]
