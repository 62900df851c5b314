"""
The provider under phone photos, under overload, and with ten times the prompts or images.

    python -m benchmarks.serving_limits
"""

import statistics
import tempfile
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks.common import record
from benchmarks.load import CLIENTS, forget_peak, memory_mb, provider_target, publish
from benchmarks.timing import ROUNDS, jpegs, medians, phone_photo, seconds
from tests.factories import random_prompt
from tests.servers import Spawned


def burst(server, bodies, clients, requests=None):
    """All connect at once. Each sends one request, or goes on until `requests` are sent."""
    requests = requests or clients
    forget_peak(server)
    before = memory_mb(server, "VmRSS")
    replies = provider_target(server, ["task"], bodies).send(requests, clients)
    served, refused = ([r for r in replies if r.status == status] for status in (200, 503))
    assert len(served) + len(refused) == requests
    assert all(reply.retry_after for reply in refused)
    row = {
        "clients": clients,
        "body_kb": len(bodies[0]) // 1024,
        "served": len(served),
        "refused": len(refused),
        "before_mb": before,
        "growth_mb": memory_mb(server, "VmHWM") - before,
        "last_served_s": max(reply.seconds for reply in served),
    }
    if refused:
        row["median_refused_s"] = statistics.median(reply.seconds for reply in refused)
    return row


def scaling(server, file, files, images, prompts, rounds):
    names = (f"task-{number}" for number in count())

    def publish_and_ask(size):
        tasks = [next(names) for _ in range(size)]
        publish(server, tasks, file)
        provider_target(server, tasks, files).rate(size, clients=1)

    rows = []
    for what, work, size in (
        ("images", provider_target(server, ["task"], files).rate, images),
        ("prompts", publish_and_ask, prompts),
    ):
        taken = medians({n: partial(seconds, work, n) for n in (size, 10 * size)}, rounds)
        small, large = taken.values()
        rows.append({"of": what, "size": size, "s": small, "tenfold_s": large})
        rows[-1]["times"] = large / small
    return rows


def run(canvas=224, crowd=1000, images=CLIENTS, prompts=10, rounds=ROUNDS):
    file, files = random_prompt(canvas=canvas, frame=canvas * 30 // 224), jpegs()
    with tempfile.TemporaryDirectory() as folder, Spawned("provider", Path(folder)) as server:
        publish(server, ["task"], file)
        provider_target(server, ["task"], files).rate(2 * CLIENTS)
        bursts = [burst(server, [phone_photo()], CLIENTS), burst(server, files, crowd)]
        # More clients than the provider admits, which ignore Retry-After.
        bursts.append(burst(server, files, 256 + CLIENTS, 5 * crowd))
        return bursts, scaling(server, file, files, images, prompts, rounds)


if __name__ == "__main__":
    bursts, tenfold = run()
    record("serving-bursts", bursts)
    record("serving-scaling", tenfold)
