"""The provider under a long load, and how soon one replica follows another."""

import asyncio
import json
import random
import re
import statistics
import time
from collections import Counter
from pathlib import Path

import numpy as np
import uvloop

from benchmarks.fleet.processes import Watched
from tests.factories import random_prompt
from wvprompt.client.provider import ProviderClient
from wvprompt.errors import NotFoundError
from wvprompt.images import encode_png

BACKBONE = "test_resnet.r160_in1k"  # Tiny, so that the time goes to the serving itself.
TASKS = [f"task{number}" for number in range(8)]
CONNECTIONS = 64
HANG_UP_EVERY = 50
REPLACE_EVERY = 250
IMAGES = [
    encode_png(image)
    for image in np.random.default_rng(0).integers(256, size=(16, 8, 8, 3), dtype="u1")
]


def _prompt(task, version):
    """Its labels name the task and the version, so that a wrong one cannot pass for right."""
    classes = [f"{task} {version} {letter}" for letter in "abc"]
    return random_prompt(classes, seed=version, backbone=BACKBONE).to_bytes()


def _megabytes(process):
    return (
        int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024
    )


class _Soak:
    """HTTP by hand, because a client library would cost more than the server under test."""

    def __init__(self, server, calls):
        self.server, self.calls = server, calls
        self.client = ProviderClient(server.url, server.key)
        self.seen, self.memory = Counter(), []
        self.ids = {task: self.client.publish(task, _prompt(task, 0)).id for task in TASKS}
        self.versions = dict.fromkeys(TASKS, 0)
        self._started = 0

    async def run(self):
        await asyncio.gather(self._replace(), *(self._call() for _ in range(CONNECTIONS)))

    def _request(self, task):
        image = random.choice(IMAGES)
        return (
            f"POST /classify?task={task} HTTP/1.1\r\nHost: provider\r\n"
            f"Authorization: Bearer {self.server.key}\r\nContent-Length: {len(image)}\r\n\r\n"
        ).encode() + image

    def _connect(self):
        return asyncio.open_connection("127.0.0.1", self.server.settings["port"])

    async def _call(self):
        reader, writer = await self._connect()
        while self._started < self.calls:
            self._started += 1
            if self._started % (self.calls // 20) == 0:
                self.memory.append(_megabytes(self.server.process))
                print(f"{self._started:,} calls, {self.memory[-1]:.0f} MB")
            if self._started % HANG_UP_EVERY == 0:
                await self._hang_up()
            task = random.choice(TASKS)
            oldest = self.versions[task]
            writer.write(self._request(task))
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            self.seen[status := int(head[9:12])] += 1
            if status == 200:
                answered, version, _ = json.loads(body)["label"].split()
                self.seen["wrong_task"] += answered != task
                self.seen["stale_version"] += int(version) < oldest
            elif status != 503 or b"retry-after" not in head:
                self.seen["unexpected"] += 1
        writer.close()

    async def _hang_up(self):
        """In the middle of a request, or while waiting for its label."""
        _, writer = await self._connect()
        request = self._request(random.choice(TASKS))
        writer.write(request[: random.choice([random.randrange(1, len(request)), None])])
        await asyncio.sleep(random.uniform(0, 0.02))
        writer.transport.abort()
        self.seen["hang_ups"] += 1

    async def _replace(self):
        def replace(task, version):
            old, self.ids[task] = (
                self.ids[task],
                self.client.publish(task, _prompt(task, version), change_classes=True).id,
            )
            self.versions[task] = version
            self.client.delete_prompt(old)

        while self._started < self.calls:
            if self.seen["replacements"] < self._started // REPLACE_EVERY:
                self.seen["replacements"] += 1
                await asyncio.to_thread(replace, random.choice(TASKS), self.seen["replacements"])
            else:
                await asyncio.sleep(0.05)


def soak(folder, calls):
    with Watched("provider", folder, backbones=BACKBONE, rate_limit="1000000/minute") as server:
        load = _Soak(server, calls)
        uvloop.run(load.run())
        seen, metrics = load.seen, server.http.get("/metrics").text
        # These include the requests of clients who had hung up, and so saw no status.
        errors = re.findall(r'requests_total{.*status="5(?!03)\d\d"} (\S+)', metrics)
        seen["server_errors"] = int(sum(map(float, errors)))
        seen["left_waiting"] = int(float(re.search(r"\nwvprompt_waiting_images (\S+)", metrics)[1]))
    faults = ("wrong_task", "stale_version", "unexpected", "server_errors", "left_waiting")
    return [
        {
            "calls": calls,
            "labels": seen[200],
            "busy_503": seen[503],
            **{name: seen[name] for name in ("replacements", "hang_ups", *faults)},
            **{f"mb_at_{5 * (i + 1)}_percent": load.memory[i] for i in (0, 1, 4, 9, 14, 19)},
            "faults": sum(seen[name] for name in faults),
        }
    ]


def replicas(folder, rounds):
    """From one replica's reply until the other's labels show the change."""
    with Watched("provider", folder, backbones=BACKBONE) as first, first.replica() as second:
        writer, reader = (ProviderClient(server.url, server.key) for server in (first, second))

        def served():
            try:
                return int(reader.classify("task", IMAGES[0]).split()[1])
            except NotFoundError:
                return None

        def delay(version):
            started = time.monotonic()
            while served() != version and time.monotonic() < started + 30:
                time.sleep(0.02)
            seconds = time.monotonic() - started
            time.sleep(random.uniform(0, 0.5))  # Out of step with the replica's polling.
            return seconds

        # The first prompt on a backbone also loads that, so it is measured apart.
        writer.publish("task", _prompt("task", 0))
        delays = {
            "first prompt of a backbone": [delay(0)],
            "delete": [],
            "create": [],
            "replace": [],
        }
        for number in range(1, 2 * rounds, 2):
            writer.delete_task("task")
            delays["delete"].append(delay(None))
            for change, version in (("create", number), ("replace", number + 1)):
                writer.publish("task", _prompt("task", version), change_classes=True)
                delays[change].append(delay(version))
    return [
        {
            "change": change,
            "count": len(seconds),
            "median_seconds": statistics.median(seconds),
            "most_seconds": max(seconds),
            "faults": sum(one > 2 for one in seconds),
        }
        for change, seconds in delays.items()
    ]
