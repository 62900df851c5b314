import asyncio

import sqlalchemy as sa
from fastapi import Request

from wvprompt.schemas.common import KeyRequest
from wvprompt.server.http.gate import Callers
from wvprompt.server.store.keys import create_key


def test_a_burst_looks_each_key_up_once_and_mixes_none_up(context):
    made = [create_key(context.db, KeyRequest(account=name, roles=["client"])) for name in "ab"]
    secrets, callers, lookups = [*(key.key for key in made), "wrong"], Callers(context.db), []
    sa.event.listen(context.db.engine, "checkout", lambda *_: lookups.append(1))

    def ask(secret):
        headers = [(b"authorization", f"Bearer {secret}".encode())]
        return callers.of(Request({"type": "http", "path": "/tasks", "headers": headers}))

    async def burst():
        return await asyncio.gather(*map(ask, secrets * 50))

    found = [caller and caller.key_id for caller in asyncio.run(burst())]
    assert found == [made[0].id, made[1].id, None] * 50
    assert len(lookups) == 3
