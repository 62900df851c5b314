import asyncio
import threading

import pytest

from wvprompt.errors import RateLimitedError
from wvprompt.server.pools import FairPool

PATIENCE = 120  # It only keeps a broken test from hanging.


def start(pool, account, work):
    return asyncio.create_task(pool.run(account, work))


def test_an_account_holds_one_place_and_its_surplus_is_refused():
    pool, release = FairPool("uploads", threads=2, each=1, waiting=2), threading.Event()

    async def main():
        held = [start(pool, "greedy", release.wait) for _ in range(3)]
        try:
            assert await asyncio.wait_for(start(pool, "other", lambda: 7), PATIENCE) == 7
            with pytest.raises(RateLimitedError, match="already has 3 uploads"):
                await start(pool, "greedy", bool)
        finally:
            release.set()
        assert await asyncio.gather(*held) == [True] * 3
        assert await start(pool, "greedy", lambda: 8) == 8

    asyncio.run(main())


def test_an_account_has_only_its_own_threads_and_then_they_take_turns():
    pool, order = FairPool("tests", threads=2, each=1), []
    gates = [threading.Event(), threading.Event()]

    async def main():
        stuck = [start(pool, "a", lambda: gates[0].wait(PATIENCE)) for _ in range(9)]
        assert await start(pool, "b", lambda: 7) == 7
        with pytest.raises(ZeroDivisionError):
            await start(pool, "b", lambda: 1 / 0)
        later = [start(pool, "b", lambda: gates[1].wait(PATIENCE))]
        later += [start(pool, each, lambda each=each: order.append(each)) for each in "ccccdd"]
        await asyncio.sleep(0)
        later.pop(2).cancel()
        gates[1].set()
        await asyncio.gather(*later)
        assert not any(work.done() for work in stuck)
        gates[0].set()

    asyncio.run(main())
    assert "".join(order) == "cdcdc"
