"""`/classify` and `/tasks`: what a client uses."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from wvprompt.schemas.common import Page
from wvprompt.schemas.provider import Label, Labels, Task, TaskName
from wvprompt.server.http.access import AnyCaller, Developer
from wvprompt.server.store.paging import PagingQuery
from wvprompt_provider.parts import Client, Provider
from wvprompt_provider.uploads import FILE, body_schema, held_upload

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
    """Label an image, sent as the raw body or as a multipart file, or several such files."""
    provider.classifier.waiting_images.check()
    async with held_upload(request, provider.waiting_bytes) as upload:
        labels, _version = await provider.classifier.classify(task, upload.files)
    return Labels(labels=labels) if upload.several else Label(label=labels[0])


@router.get("/tasks")
def list_tasks(provider: Provider, caller: AnyCaller, paging: PagingQuery) -> Page[Task]:
    """Every account's tasks, by name."""
    return provider.tasks.page(caller, paging)


@router.get("/tasks/{name}")
def get_task(name: TaskName, provider: Provider, caller: AnyCaller) -> Task:
    return provider.tasks.get(caller, name)


@router.delete("/tasks/{name}", status_code=204)
def delete_task(name: TaskName, provider: Provider, caller: Developer) -> None:
    """Delete one of your tasks, with all of its versions."""
    provider.tasks.delete(caller, name)
