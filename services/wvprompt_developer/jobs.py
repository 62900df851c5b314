"""Queues jobs, ends them, and shows them to the API. `worker` runs them."""

from sqlalchemy.orm import Session

from wvprompt.formats.recipe import Recipe
from wvprompt.schemas.developer import Job, JobStatus
from wvprompt.server.jobs.queue import Queue
from wvprompt.server.store import trash
from wvprompt.server.store.context import Context
from wvprompt.server.store.tables import now
from wvprompt_developer.account import Account
from wvprompt_developer.settings import Settings
from wvprompt_developer.tables import DatasetRow, JobRow, PromptRow

KIND_NAMES = {
    "train": "Training",
    "embed": "Marking a prompt",
    "protect": "Protecting a model",
    "attack": "Attack table",
    "copy": "Licensed copy",
}


def queue_job(account: Account, row: JobRow, recipe: Recipe) -> Job:
    """Queue the job. If an earlier try of the same request queued it, return that job."""
    context = account.context
    with context.db.write(folder_of(row.id)) as session:
        if repeated := session.get(JobRow, row.id):
            return job_view(context, repeated)
        # Lock the dataset and the prompt, so that neither is deleted before this job refers to it.
        if row.dataset_id:
            account.find(session, DatasetRow, row.dataset_id, lock=True)
        if row.source_id:
            account.find(session, PromptRow, row.source_id, lock=True)
        trash.spare(session, folder_of(row.id))
        add_job(session, account, row, recipe)
    context.job_added.set()
    return job_view(context, row)


def add_job(session: Session, account: Account, row: JobRow, recipe: Recipe) -> None:
    row.account_id = account.id
    row.sealed_recipe = account.context.vault.encrypt(recipe.model_dump_json().encode())
    session.add(row)


def end_job(session: Session, row: JobRow, status: JobStatus, error: str | None = None) -> None:
    row.status, row.error, row.ended_at = status, error, now()
    finished = {"fraction": 1} if status == "done" else {}
    row.progress = row.progress | {"stage": status, "seconds_left": None} | finished
    trash.discard(session, folder_of(row.id))


def folder_of(job_id: str) -> str:
    """The storage folder that holds a job's checkpoint and uploaded files until the job ends."""
    return f"jobs/{job_id}"


def job_view(context: Context[Settings], row: JobRow) -> Job:
    recipe = Recipe.model_validate_json(context.vault.decrypt(row.sealed_recipe))
    ids = {"dataset": row.dataset_id, "source": row.source_id, "prompt": row.prompt_id}
    others = {name: getattr(row, name) for name in Job.model_fields.keys() - {"recipe", *ids}}
    return Job(recipe=recipe, **ids, **others)


def _cancel_as_operator(session: Session, row: JobRow) -> None:
    end_job(session, row, "cancelled", "The service's operator cancelled this job.")


QUEUE = Queue(JobRow, lambda row: f"{KIND_NAMES[row.kind]}: {row.name}", _cancel_as_operator)
