"""`/classify` and `/tasks`: what a client uses."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from wvprompt.schemas.common import Page
from wvprompt.schemas.provider import Label, Labels, Task, TaskName
from wvprompt.server.http.access import AnyCaller, Developer
from wvprompt.server.store.paging import PagingQuery
from wvprompt_provider.parts import Client, Provider
from wvprompt_provider.uploads import FILE, body_schema, files_in, held_body

router = APIRouter(tags=["tasks"])


@router.post(
    "/classify", openapi_extra=body_schema(file=FILE, files={"type": "array", "items": FILE})
)
async def classify(
    task: Annotated[TaskName, Query(examples=["land-use"])],
    request: Request,
    provider: Provider,
    _: Client,
) -> Label | Labels:
    """Label an image, sent as the raw body or as `file`, or several, sent as `files`."""
    provider.classifier.waiting_images.check()
    async with held_body(request, provider.waiting_bytes) as body:
        files, several = await files_in(request.headers, body)
        labels = await provider.classifier.classify(task, files)
    return Labels(labels=labels) if several else Label(label=labels[0])


@router.get("/tasks")
def list_tasks(provider: Provider, _: AnyCaller, paging: PagingQuery) -> Page[Task]:
    """Every account's tasks, by name."""
    return provider.tasks.page(paging)


@router.get("/tasks/{name}")
def get_task(name: TaskName, provider: Provider, _: AnyCaller) -> Task:
    return provider.tasks.get(name)


@router.delete("/tasks/{name}", status_code=204)
def delete_task(name: TaskName, provider: Provider, caller: Developer) -> None:
    """Delete one of your tasks, with all of its versions."""
    provider.tasks.delete(caller, name)
