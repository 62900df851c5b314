"""`/tasks`: listing, sharing and deleting tasks."""

from fastapi import APIRouter

from wvprompt.schemas.common import Page
from wvprompt.schemas.provider import Sharing, Task, TaskName
from wvprompt.server.http.access import AnyCaller, Developer
from wvprompt.server.store.paging import PagingQuery
from wvprompt_provider.parts import Provider

router = APIRouter(tags=["tasks"])


@router.get("/tasks")
def list_tasks(provider: Provider, caller: AnyCaller, paging: PagingQuery) -> Page[Task]:
    """The tasks that this key may see, sorted by name."""
    return provider.tasks.page(caller, paging)


@router.get("/tasks/{name}")
def get_task(name: TaskName, provider: Provider, caller: AnyCaller) -> Task:
    return provider.tasks.get(caller, name)


@router.delete("/tasks/{name}", status_code=204)
def delete_task(name: TaskName, provider: Provider, caller: Developer) -> None:
    """Delete one of your tasks, with all of its versions."""
    provider.tasks.delete(caller, name)


@router.get("/tasks/{name}/sharing")
def get_sharing(name: TaskName, provider: Provider, caller: Developer) -> Sharing:
    """Who may use one of your tasks."""
    return provider.tasks.sharing(caller, name)


@router.put("/tasks/{name}/sharing")
def set_sharing(name: TaskName, body: Sharing, provider: Provider, caller: Developer) -> Sharing:
    """Replace the list of accounts that may use one of your tasks, or open the task to all."""
    return provider.tasks.share(caller, name, body)
