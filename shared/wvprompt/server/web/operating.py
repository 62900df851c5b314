"""The operator's pages: every account's keys, and every account's unfinished jobs."""

from collections.abc import Sequence

from fastapi import APIRouter, Request, Response

from wvprompt.errors import InvalidInputError
from wvprompt.schemas.common import KeyRequest, NewKey, Role
from wvprompt.server.http import routes
from wvprompt.server.http.access import AnyContext, Operator
from wvprompt.server.http.idempotency import Idempotency
from wvprompt.server.store import keys
from wvprompt.server.store.paging import Paging, PagingQuery
from wvprompt.server.store.tables import now
from wvprompt.server.web.forms import Fields, lines, parse
from wvprompt.server.web.rendering import go_to, render

KEYS, QUEUE = "/ui/keys", "/ui/queue"

key_pages = APIRouter(prefix=KEYS)
queue_pages = APIRouter(prefix=QUEUE)


@key_pages.get("")
def list_keys(
    request: Request, context: AnyContext, _: Operator, paging: PagingQuery, account: str = ""
) -> Response:
    return _keys_page(request, context, paging, account.strip())


@key_pages.post("")
def create_key(
    request: Request, context: AnyContext, caller: Operator, fields: Fields, once: Idempotency
) -> Response:
    """Make a key and show it. There is no redirect, because only this reply holds the key."""
    asked: dict[str, object] = {name: fields.get(name) for name in ("account", "note")}
    asked["roles"] = [role for role in Role if role in fields]
    asked["tasks"] = lines(fields.get("tasks", "")) or None
    if not asked["roles"]:
        raise InvalidInputError("Tick at least one thing that the key may do.")
    made = routes.create_key(parse(KeyRequest, asked), context, caller, once)
    holder = keys.find_caller(context.db, made.key)
    unusable = request.app.state.unusable_tasks(holder) if holder and holder.tasks else []
    return _keys_page(request, context, Paging(), made=made, unusable=unusable)


@key_pages.post("/{key_id}/revoke")
def revoke_key(key_id: str, request: Request, context: AnyContext, caller: Operator) -> Response:
    return go_to(KEYS, account=routes.revoke_key(key_id, request, context, caller).account)


@queue_pages.get("")
def list_queue(
    request: Request, context: AnyContext, caller: Operator, paging: PagingQuery
) -> Response:
    return render(request, "queue.html", jobs=routes.list_queue(request, context, caller, paging))


@queue_pages.post("/{job_id}/cancel")
def cancel_job(job_id: str, request: Request, context: AnyContext, caller: Operator) -> Response:
    routes.cancel_any_job(job_id, request, context, caller)
    return go_to(QUEUE)


def _keys_page(
    request: Request,
    context: AnyContext,
    paging: Paging,
    account: str = "",
    made: NewKey | None = None,
    unusable: Sequence[str] = (),
) -> Response:
    return render(
        request,
        "keys.html",
        keys=keys.list_keys(context.db, paging, account or None),
        account=account,
        made=made,
        unusable=unusable,
        has_tasks=context.settings.has_tasks,
        now=now(),
    )
