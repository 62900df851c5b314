"""The usage page, and its CSV file."""

from fastapi import APIRouter, Request, Response

from wvprompt.schemas.provider import UsageQuery
from wvprompt.server.http.access import AnyCaller
from wvprompt.server.store.paging import PagingQuery
from wvprompt.server.store.tables import now
from wvprompt.server.web.forms import parse
from wvprompt.server.web.rendering import render
from wvprompt_provider.parts import Provider
from wvprompt_provider.routes import usage as api

router = APIRouter()


@router.get("/ui/usage")
def show_usage(
    request: Request, provider: Provider, caller: AnyCaller, paging: PagingQuery
) -> Response:
    query = _query(request)
    usage, by_key = provider.usage.page(caller, query, paging), provider.usage.by_key(caller, query)
    return render(request, "usage.html", query=query, usage=usage, by_key=by_key)


@router.get("/ui/usage.csv")
def export_usage(request: Request, provider: Provider, caller: AnyCaller) -> Response:
    return api.export_usage(provider, caller, _query(request))


def _query(request: Request) -> UsageQuery:
    """This month's totals, until the form says otherwise. An empty field sets no bound."""
    given = {"since": now().date().replace(day=1).isoformat(), **request.query_params}
    filled = {name: given[name] for name in UsageQuery.model_fields if given.get(name, "").strip()}
    return parse(UsageQuery, {"daily": False, **filled})
