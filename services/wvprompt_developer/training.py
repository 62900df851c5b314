"""Jobs that make a prompt from a dataset: by training one, or by giving one new marks."""

from collections.abc import Generator
from contextlib import suppress
from functools import partial

from wvprompt.errors import InvalidInputError, WvpromptError
from wvprompt.formats.bundle import Bundle
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.formats.recipe import RETIRED, Recipe, switch_warning
from wvprompt.pipeline.planning import (
    next_classes,
    next_recipe,
    plan_recipe,
    require_feasible,
    require_images,
)
from wvprompt.prompting.datasets.dataset import Dataset, some
from wvprompt.schemas.datasets import DatasetInfo
from wvprompt.schemas.developer import Job, JobRequest
from wvprompt_developer import datasets
from wvprompt_developer.account import Account
from wvprompt_developer.jobs import queue_job
from wvprompt_developer.prompts import StoredPrompt, find_prompt, store
from wvprompt_developer.receipts import issuing
from wvprompt_developer.running import Run
from wvprompt_developer.tables import DatasetRow, JobRow


def start_training(account: Account, job_id: str, request: JobRequest) -> Job:
    """Queue a job that trains or marks a prompt. A bad request is refused now, not in the job."""
    source_id = request.prompt or request.continue_from
    source = find_prompt(account, source_id) if source_id else None
    recipe = _plan(request, source)
    dataset = datasets.dataset_view(account.get(DatasetRow, request.dataset))
    account.context.settings.check_backbone(recipe.backbone)
    _check_dataset(dataset, request, recipe, source)
    switched = None if source else switch_warning(request.recipe, request.overrides)
    row = JobRow(
        id=job_id,
        kind="embed" if request.prompt else "train",
        name=request.name or (source.row if source else dataset).name,
        dataset_id=dataset.id,
        source_id=source_id,
        warnings=dataset.warnings + ([switched] if switched else []),
    )
    return queue_job(account, row, recipe)


def _plan(request: JobRequest, source: StoredPrompt | None) -> Recipe:
    if unknown := sorted(request.overrides.keys() - {*Recipe.model_fields, *RETIRED}):
        raise InvalidInputError(f"A recipe has no such settings: {some(unknown)}.")
    if request.prompt and request.continue_from:
        raise InvalidInputError("Give either `prompt` or `continue_from`.")
    # Clients send `default` when their user chose no recipe.
    name = None if request.recipe == "default" else request.recipe
    if source and request.continue_from:
        return next_recipe(name, request.overrides, source.content)
    return plan_recipe(name, request.overrides, source.content if source else None)


def _check_dataset(
    dataset: DatasetInfo, request: JobRequest, recipe: Recipe, source: StoredPrompt | None
) -> None:
    if dataset.broken and not request.skip_broken:
        raise InvalidInputError(
            f"The dataset has broken images ({dataset.broken:,}): "
            f"{some([image.path for image in dataset.broken_images])}. "
            "Upload it again without them, or set `skip_broken`."
        )
    require_images(recipe, sum(item.train for item in dataset.classes))
    classes = [item.name for item in dataset.classes]
    if source and request.continue_from:
        classes = next_classes(source.facts.classes, classes)
    elif source:
        check_classes(dataset, classes := source.facts.classes)
    require_feasible(recipe, classes)


def check_classes(dataset: DatasetInfo, classes: list[str]) -> None:
    if unknown := sorted({item.name for item in dataset.classes} - set(classes)):
        raise InvalidInputError(
            f"The dataset has classes that the prompt does not: {some(unknown)}."
        )


def run_training(run: Run) -> Generator[None]:
    with datasets.opened(run.account, run.job.dataset, run.progress) as dataset:
        yield from make_prompt(run, dataset, run.source.content if run.source else None)


def make_prompt(run: Run, dataset: Dataset, start: Bundle | PromptFile | None) -> Generator[None]:
    from wvprompt.pipeline.stages import TrainingJob  # It loads torch.

    if skipped := [item.path for item in dataset.skipped]:
        run.warn([f"Images that cannot be used are left out: {some(skipped)}."])
    job, continues = run.job, start is not None and run.job.kind == "train"
    resume = partial(TrainingJob, dataset, job.recipe, start=start, continues=continues)
    bundle = (yield from run.in_steps(resume)).bundle()
    prompt = store(run.account, job.id, job.name, bundle)
    prompt.row.dataset_id = job.dataset or None
    # Registering now makes the first licence quick. If it fails, that licence registers the claim.
    with suppress(WvpromptError), issuing(prompt) as issuer:
        issuer.import_receipts()
    with run.delivering(prompt.folder) as (session, row):
        session.add(prompt.row)
        row.prompt_id = prompt.id
        row.progress = row.progress | {"dacc": bundle.report.dacc, "wsr": bundle.report.wsr}
