"""The list of schedules, and the page of one."""

from fastapi import APIRouter, Request, Response

from wvprompt.server.store.paging import PagingQuery
from wvprompt.server.web.rendering import go_to, render
from wvprompt_verifier import schedules
from wvprompt_verifier.context import Auditor, Ctx

router = APIRouter(prefix="/ui/schedules")


@router.get("")
def list_schedules(
    request: Request, context: Ctx, caller: Auditor, paging: PagingQuery
) -> Response:
    listed = schedules.list_schedules(context, caller, paging)
    return render(request, "schedules.html", schedules=listed)


@router.get("/{schedule_id}")
def show_schedule(schedule_id: str, request: Request, context: Ctx, caller: Auditor) -> Response:
    return render(request, "schedule.html", schedule=schedules.get(context, caller, schedule_id))


@router.post("/{schedule_id}/delete")
def delete_schedule(schedule_id: str, context: Ctx, caller: Auditor) -> Response:
    schedules.delete_schedule(context, caller, schedule_id)
    return go_to(router.prefix)
