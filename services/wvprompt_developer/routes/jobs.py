from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Form, Request, UploadFile
from pydantic import Field

from wvprompt.errors import ConflictError
from wvprompt.schemas.common import Page
from wvprompt.schemas.developer import UNFINISHED, Job, JobHistory, JobRequest, ProtectRequest
from wvprompt.server.http.idempotency import Idempotency
from wvprompt.server.store import trash
from wvprompt.server.store.paging import PagingQuery
from wvprompt.server.web.forms import refuse_repeats
from wvprompt_developer.jobs import end_job, job_view
from wvprompt_developer.pools import CALLS, PROMPT_CHECKS
from wvprompt_developer.protecting import start_protecting
from wvprompt_developer.routes.common import Me, name_of
from wvprompt_developer.tables import JobRow
from wvprompt_developer.training import start_training

router = APIRouter(tags=["jobs"])


@router.post("/jobs", status_code=202)
@CALLS.runs
def start_job(body: JobRequest, account: Me, once: Idempotency) -> Job:
    """Train a marked prompt or a new version of `continue_from`, or give `prompt` new marks."""
    return start_training(account, once.id_for(body.model_dump_json()), body)


class ProtectForm(ProtectRequest):
    model: UploadFile = Field(exclude=True, description="A zip of its folder, or a state dict.")
    images: UploadFile = Field(exclude=True, description="A zip or tar. They need no labels.")


async def _each_field_once(request: Request) -> None:
    refuse_repeats(await request.form())


@router.post("/protect", status_code=202, dependencies=[Depends(_each_field_once)])
@PROMPT_CHECKS.runs
def protect(
    form: Annotated[ProtectForm, Form(media_type="multipart/form-data")],
    account: Me,
    once: Idempotency,
) -> Job:
    """Start a job that gives marks to your PEFT adapter, ViT or ResNet, and makes it a prompt."""
    name = form.name or name_of(form.model)
    return start_protecting(account, name, form.model.file, form.images.file, form, once)


@router.get("/jobs")
def list_jobs(account: Me, paging: PagingQuery) -> Page[Job]:
    return account.page(JobRow, paging, partial(job_view, account.context))


@router.get("/jobs/{job_id}")
def get_job(job_id: str, account: Me) -> Job:
    return job_view(account.context, account.get(JobRow, job_id))


@router.get("/jobs/{job_id}/history")
def get_history(job_id: str, account: Me) -> JobHistory:
    """Loss, DAcc and WSR over the course of the job."""
    with account.context.db.read() as session:
        return JobHistory.model_validate({"points": account.find(session, JobRow, job_id).history})


@router.post("/jobs/{job_id}/cancel")
def cancel_job(job_id: str, account: Me) -> Job:
    with account.context.db.write() as session:
        row = account.find(session, JobRow, job_id, lock=True)
        if row.status in UNFINISHED:
            end_job(session, row, "cancelled")
        elif row.status != "cancelled":
            raise ConflictError(f"This job has already ended, as {row.status}.")
    trash.empty(account.context)
    return job_view(account.context, row)
