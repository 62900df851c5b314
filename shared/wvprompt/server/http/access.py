"""FastAPI dependencies that give a route its service's context, and an authorised caller."""

from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.security import HTTPBearer

from wvprompt.errors import ForbiddenError, UnauthorizedError
from wvprompt.schemas.common import Role
from wvprompt.server.settings import ServiceSettings
from wvprompt.server.store.context import Context
from wvprompt.server.store.keys import Caller

NO_KEY = "Send a valid API key, as `Authorization: Bearer KEY`."


async def context_of(request: Request) -> Context[Any]:
    context: Context[Any] = request.app.state.context
    return context


class Allow(HTTPBearer):
    """Admits a key with any of these roles. As an `HTTPBearer`, it shows in the OpenAPI."""

    def __init__(self, *roles: Role) -> None:
        super().__init__(scheme_name="key")
        self.roles = roles

    async def __call__(self, request: Request) -> Caller:  # type: ignore[override]
        caller: Caller | None = request.state.caller
        if caller is None:
            raise UnauthorizedError(NO_KEY)
        if caller.roles.isdisjoint(self.roles):
            raise ForbiddenError(f"This needs a key with the role {' or '.join(self.roles)}.")
        return caller


AnyContext = Annotated[Context[ServiceSettings], Depends(context_of)]
AnyCaller = Annotated[Caller, Depends(Allow(*Role))]
Developer = Annotated[Caller, Depends(Allow(Role.DEVELOPER))]
Operator = Annotated[Caller, Depends(Allow(Role.OPERATOR))]
