"""A task's name travels in the query, because a browser would rewrite `..` in a path."""

from fastapi import APIRouter, Request, Response, UploadFile
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool

from wvprompt.schemas.provider import TaskName
from wvprompt.server.http.access import AnyCaller, Developer
from wvprompt.server.store.keys import Caller
from wvprompt.server.store.paging import Paging, PagingQuery
from wvprompt.server.store.tables import new_id
from wvprompt.server.web.forms import Fields, parse
from wvprompt.server.web.rendering import go_to, render
from wvprompt_provider.parts import Client, Parts, Provider
from wvprompt_provider.uploads import files_in, held_body

router = APIRouter()


class _Upload(BaseModel):
    task: TaskName


@router.get("/")
def list_tasks(request: Request, provider: Provider, _: AnyCaller, paging: PagingQuery) -> Response:
    tasks = provider.tasks.page(paging)
    return render(request, "tasks.html", tasks=tasks, backbones=provider.loader.allowed)


@router.get("/ui/task")
def show_task(
    name: TaskName, request: Request, provider: Provider, caller: AnyCaller, paging: PagingQuery
) -> Response:
    return _task_page(request, provider, caller, name, paging, labels=[])


@router.post("/ui/classify")
async def classify(
    task: TaskName, request: Request, provider: Provider, caller: Client
) -> Response:
    provider.classifier.waiting_images.check()
    async with held_body(request, provider.waiting_bytes) as body:
        files, _ = await files_in(request.headers, body)
        labels = await provider.classifier.classify(task, files)
    return await run_in_threadpool(_task_page, request, provider, caller, task, Paging(), labels)


@router.post("/ui/prompts")
async def publish(
    file: UploadFile, fields: Fields, provider: Provider, caller: Developer
) -> Response:
    task = parse(_Upload, fields).task
    with provider.waiting_bytes.holding(file.size or 0):
        await run_in_threadpool(provider.tasks.publish, caller, task, await file.read(), new_id())
    return go_to("/ui/task", name=task)


@router.post("/ui/prompts/{prompt_id}/activate")
def activate(prompt_id: str, provider: Provider, caller: Developer) -> Response:
    return go_to("/ui/task", name=provider.tasks.activate(caller, prompt_id).task)


@router.post("/ui/task/delete")
def delete_task(name: TaskName, provider: Provider, caller: Developer) -> Response:
    provider.tasks.delete(caller, name)
    return go_to("/")


def _task_page(
    request: Request, provider: Parts, caller: Caller, name: str, paging: Paging, labels: list[str]
) -> Response:
    task = provider.tasks.get(name)
    versions = provider.tasks.prompts(caller, name, paging)
    return render(request, "task.html", task=task, versions=versions, labels=labels)
