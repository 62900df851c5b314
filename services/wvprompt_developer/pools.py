"""The thread pools of the developer service's slow requests.

They are separate from an account's ordinary threads, so that an account whose verifier hangs can
still change its connection.
"""

from collections.abc import Awaitable, Callable
from functools import partial, wraps
from typing import ParamSpec, TypeVar

from wvprompt.server.pools import FairPool
from wvprompt_developer.account import Account
from wvprompt_developer.prompts import StoredPrompt

P = ParamSpec("P")
T = TypeVar("T")


class Pool(FairPool):
    def runs(self, route: Callable[P, T]) -> Callable[P, Awaitable[T]]:
        """Decorate a route that takes an account or a prompt, so that it runs in this pool."""

        @wraps(route)
        async def pooled(*args: P.args, **kwargs: P.kwargs) -> T:
            given = (*args, *kwargs.values())
            whose = next(each for each in given if isinstance(each, Account | StoredPrompt))
            account = whose if isinstance(whose, Account) else whose.account
            return await self.run(account.id, partial(route, *args, **kwargs))

        return pooled


# These mostly wait for a server that the account chose.
CALLS = Pool("calls to its verifier or provider", threads=256, each=8, waiting=16)
# Each check of a dataset may hold one image of the largest allowed size in memory.
DATASET_CHECKS = Pool("dataset uploads", threads=2, each=1, waiting=7)
# Each check of a prompt holds its whole file in memory.
PROMPT_CHECKS = Pool("prompt uploads", threads=2, each=1, waiting=7)
EXPORTS = Pool("exports", threads=1, each=1, waiting=3)
