"""The list of jobs, starting one, and the page that follows its progress."""

from contextlib import suppress

from fastapi import APIRouter, Request, Response, UploadFile

from wvprompt.errors import NotFoundError
from wvprompt.formats.recipe import Recipe
from wvprompt.schemas.developer import JobRequest
from wvprompt.server.http.idempotency import Idempotency
from wvprompt.server.store.paging import PagingQuery
from wvprompt.server.web.forms import Fields, parse
from wvprompt.server.web.rendering import go_to, render
from wvprompt_developer.routes import jobs as api
from wvprompt_developer.routes.common import Me
from wvprompt_developer.tables import DatasetRow, PromptRow

router = APIRouter(prefix="/ui")


@router.get("/jobs")
def list_jobs(request: Request, account: Me, paging: PagingQuery) -> Response:
    return render(request, "jobs.html", jobs=api.list_jobs(account, paging))


@router.post("/jobs")
async def start_job(fields: Fields, account: Me, once: Idempotency) -> Response:
    overrides = {name: fields.pop(name) for name in Recipe.model_fields if name in fields}
    job = await api.start_job(parse(JobRequest, {**fields, "overrides": overrides}), account, once)
    return go_to(f"/ui/jobs/{job.id}")


@router.get("/protect")
def show_protect_form(request: Request, _: Me) -> Response:
    return render(request, "protect.html")


@router.post("/protect")
async def protect(
    model: UploadFile, images: UploadFile, fields: Fields, account: Me, once: Idempotency
) -> Response:
    form = parse(api.ProtectForm, {**fields, "model": model, "images": images})
    return go_to(f"/ui/jobs/{(await api.protect(form, account, once)).id}")


@router.get("/jobs/{job_id}")
def show_job(job_id: str, request: Request, account: Me) -> Response:
    job, points = api.get_job(job_id, account), api.get_history(job_id, account).points
    prompt = dataset = None  # A job's record outlives both.
    with suppress(NotFoundError):
        prompt = account.get(PromptRow, job.prompt or job.source or "")
    with suppress(NotFoundError):
        dataset = account.get(DatasetRow, job.dataset)
    return render(request, "job.html", job=job, points=points, prompt=prompt, dataset=dataset)


@router.post("/jobs/{job_id}/cancel")
def cancel_job(job_id: str, account: Me) -> Response:
    return go_to(f"/ui/jobs/{api.cancel_job(job_id, account).id}")
