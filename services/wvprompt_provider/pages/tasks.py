"""The pages of tasks. A task's name goes in the query, since a browser rewrites `..` in a path."""

from base64 import b64encode
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from fastapi import APIRouter, Request, Response
from numpy.typing import NDArray

from wvprompt.errors import NotFoundError, unconfirmed
from wvprompt.images import encode_png
from wvprompt.schemas.common import Role
from wvprompt.schemas.provider import Publishing, Sharing, TaskName
from wvprompt.server.http.access import AnyCaller, Developer
from wvprompt.server.http.idempotency import Idempotency
from wvprompt.server.http.threads import in_thread
from wvprompt.server.store.keys import Caller
from wvprompt.server.store.paging import Paging, PagingQuery
from wvprompt.server.web.forms import Fields, OneFile, lines, parse
from wvprompt.server.web.rendering import go_to, render
from wvprompt_provider.parts import Client, Parts, Provider
from wvprompt_provider.sharing import fingerprint
from wvprompt_provider.uploads import held_upload

router = APIRouter()


@router.get("/")
def list_tasks(
    request: Request, provider: Provider, caller: AnyCaller, paging: PagingQuery, search: str = ""
) -> Response:
    return render(
        request,
        "tasks.html",
        tasks=provider.tasks.page(caller, paging, search),
        unanswered=provider.tasks.unanswered(caller) if Role.DEVELOPER in caller.roles else [],
        search=search,
        backbones=provider.loader.allowed,
    )


@router.get("/ui/task")
def show_task(
    name: TaskName, request: Request, provider: Provider, caller: AnyCaller, paging: PagingQuery
) -> Response:
    return _task_page(request, provider, caller, name, paging, results=[])


@router.post("/ui/classify")
async def classify(
    task: TaskName, request: Request, provider: Provider, caller: Client, paging: PagingQuery
) -> Response:
    """Label images, and render each label with its file's name and picture, without any script."""
    provider.classifier.waiting_images.check(caller.account_id)
    async with held_upload(request, caller, provider.waiting_bytes) as upload:
        labels, version = await provider.classifier.classify(caller, task, upload.files)
        thumbnails = await provider.classifier.thumbnails(caller, upload.files)
    results = zip(upload.names, map(_data_url, thumbnails), labels, strict=True)
    page = partial(_task_page, results=results, labeller=version)
    return await in_thread(page, request, provider, caller, task, paging)


@router.post("/ui/prompts")
async def publish(
    file: OneFile, fields: Fields, provider: Provider, caller: Developer, once: Idempotency
) -> Response:
    """Upload a prompt. A task's own page sends `seen`, so it cannot recreate a deleted task."""
    seen, confirmed = fields.pop("seen", None), fields.pop("confirm", None)
    form = parse(Publishing, fields)
    if form.private and not confirmed:
        await in_thread(_require_not_open, provider, caller, form.task)
    with provider.waiting_bytes.holding(caller.account_id, file.size or 0):
        await in_thread(provider.tasks.publish, caller, form, await file.read(), once.id_for, seen)
    return go_to("/ui/task", name=form.task)


@router.post("/ui/prompts/{prompt_id}/activate")
def activate(prompt_id: str, fields: Fields, provider: Provider, caller: Developer) -> Response:
    version = provider.tasks.activate(caller, prompt_id, ask="confirm" not in fields)
    return go_to("/ui/task", name=version.task)


@router.post("/ui/task/sharing")
def share(name: TaskName, fields: Fields, provider: Provider, caller: Developer) -> Response:
    sharing = parse(Sharing, {"accounts": lines(fields.get("accounts", ""))})
    provider.tasks.share(caller, name, sharing, fields.get("seen", ""))
    return go_to("/ui/task", name=name)


@router.post("/ui/task/open")
def open_to_all(name: TaskName, fields: Fields, provider: Provider, caller: Developer) -> Response:
    provider.tasks.share(caller, name, Sharing(private=False), fields.get("seen", ""))
    return go_to("/ui/task", name=name)


@router.post("/ui/task/delete")
def delete_task(name: TaskName, provider: Provider, caller: Developer) -> Response:
    provider.tasks.delete(caller, name)
    return go_to("/")


def _require_not_open(provider: Parts, caller: Caller, name: str) -> None:
    with suppress(NotFoundError):
        if (task := provider.tasks.get(caller, name)).yours and not task.private:
            raise unconfirmed(
                f"Your task {name!r} is open to every account. If it is made private, every other "
                "account stops getting labels until you share it with them."
            )


def _task_page(
    request: Request, provider: Parts, caller: Caller, name: str, paging: Paging, **values: Any
) -> Response:
    task, versions = provider.tasks.get(caller, name), provider.tasks.prompts(caller, name, paging)
    if task.yours and Role.DEVELOPER in caller.roles:
        sharing = provider.tasks.sharing(caller, name)
        values |= {"sharing": sharing, "seen": fingerprint(sharing)}
        if file := provider.tasks.deep_file(caller, name):
            values |= {"drawing": _data_url(file.picture()), "geometry": file.header.geometry}
    return render(request, "task.html", task=task, versions=versions, **values)


def _data_url(image: NDArray[np.uint8]) -> str:
    return f"data:image/png;base64,{b64encode(encode_png(image)).decode()}"
