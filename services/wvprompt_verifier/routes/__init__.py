"""One router for each resource, and what their routes ask for."""

from typing import Annotated

from fastapi import Depends

from wvprompt.schemas.common import Role
from wvprompt.server.http.access import Allow, context_of
from wvprompt.server.store.keys import Caller
from wvprompt_verifier.context import Verifier

Ctx = Annotated[Verifier, Depends(context_of)]
Auditor = Annotated[Caller, Depends(Allow(Role.AUDITOR, Role.DEVELOPER))]
