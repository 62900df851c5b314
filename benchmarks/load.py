"""Load for the benchmarks' own servers: a fixed number of requests, from closed-loop clients."""

import asyncio
import itertools
import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import aiohttp
import uvloop

CLIENTS = 32


class Reply(NamedTuple):
    status: int
    seconds: float
    label: str | None
    retry_after: str | None


@dataclass
class Target:
    """Requests go round its URLs and its bodies."""

    urls: list[str]
    bodies: list[bytes]
    headers: dict[str, str]

    def __post_init__(self):
        self._urls = itertools.cycle(self.urls)

    def send(self, count, clients=CLIENTS):
        return uvloop.run(self._send(count, clients))

    def rate(self, count, clients=CLIENTS):
        start = time.perf_counter()
        statuses = {reply.status for reply in self.send(count, clients)}
        assert statuses == {200}, statuses
        return count / (time.perf_counter() - start)

    async def _send(self, count, clients):
        replies, places = [None] * count, iter(range(count))

        async def client(session):
            for place in places:
                start, body = time.perf_counter(), self.bodies[place % len(self.bodies)]
                async with session.post(next(self._urls), data=body) as response:
                    text = await response.read()
                replies[place] = Reply(
                    response.status,
                    time.perf_counter() - start,
                    json.loads(text)["label"] if response.ok else None,
                    response.headers.get("retry-after"),
                )

        connector = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(connector=connector, headers=self.headers) as session:
            await asyncio.gather(*(client(session) for _ in range(clients)))
        return replies


def provider_target(server, tasks, bodies):
    urls = [f"{server.url}/classify?task={task}" for task in tasks]
    return Target(urls, bodies, {"Authorization": f"Bearer {server.key}"})


def publish(server, tasks, file):
    """The provider keeps each task's prompt apart, though their bytes are the same."""
    data = file.to_bytes()
    for task in tasks:
        server.http.post("/prompts", params={"task": task}, content=data).raise_for_status()


def memory_mb(server, field):
    """VmRSS is what the process holds now, and VmHWM the most since `forget_peak`."""
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) / 1024


def forget_peak(server):
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")
