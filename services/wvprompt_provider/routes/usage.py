"""`/usage`: each key's count of requests and images, for each task."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import Field

from wvprompt.schemas.common import Page
from wvprompt.schemas.provider import Usage, UsageQuery
from wvprompt.server.http.access import AnyCaller
from wvprompt.server.store.paging import Paging
from wvprompt.server.store.tables import now
from wvprompt_provider.parts import Provider

router = APIRouter(tags=["usage"])


class CsvResponse(Response):
    media_type = "text/csv"


class _UsagePage(UsageQuery, Paging):
    """The filters and the paging together, because FastAPI takes one model for a whole query."""

    limit: int = Field(100, ge=1, le=1000)
    after: str | None = Field(None, description="`next` of the page before.")


@router.get("/usage")
def list_usage(
    provider: Provider, caller: AnyCaller, query: Annotated[_UsagePage, Query()]
) -> Page[Usage]:
    """List usage. A key sees its own, and an operator sees everyone's.

    A developer also sees its account's, and all use of its tasks.
    """
    return provider.usage.page(caller, query, query)


@router.get("/usage.csv", response_class=CsvResponse)
def export_usage(
    provider: Provider, caller: AnyCaller, query: Annotated[UsageQuery, Query()]
) -> CsvResponse:
    """The rows of `/usage`, all in one CSV file. The file's name gives the period."""
    name = f"usage-{query.since or 'start'}-to-{query.until or now().date()}.csv"
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return CsvResponse(provider.usage.as_csv(caller, query), headers=headers)
