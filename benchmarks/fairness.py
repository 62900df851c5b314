"""
One account's request while another account loads the service, against its idle time.

    python -m benchmarks.fairness [--only provider] [--canvas 224] [--deep dinov2] [--rounds 3]

To add a service, write a function that yields its rows, and list it in `SERVICES`.
"""

import argparse
import socket
import statistics
import tempfile
import time
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from benchmarks.common import record
from benchmarks.timing import jpegs, phone_photo
from tests.archives import class_folders, tarred, zipped
from tests.developer.tiny import TINY, digit_files
from tests.factories import random_prompt
from tests.servers import Spawned, wait_until
from tests.suspects import Suspects
from tests.verifier.conftest import make_leak
from wvprompt.client.developer import DeveloperClient
from wvprompt.client.verifier import VerifierClient

REQUESTS = 10
PAUSE = 0.05
SHORT_EPOCHS = 30


def compare(service, name, ask, load, rounds, requests=REQUESTS):
    """`load()` is a context that may give a function, which says whether the load still lasts."""
    idle, loaded, failed = [], [], 0

    def sample(times, lasts=None):
        nonlocal failed
        for _ in range(requests):
            time.sleep(PAUSE)
            start = time.perf_counter()
            failed += not ask().is_success
            if lasts and not lasts():
                return
            times.append(time.perf_counter() - start)

    for _ in range(rounds):
        sample(idle)
        with load() as lasts:
            sample(loaded, lasts)
    assert loaded, f"{name} ended before a request could be timed"
    usual = statistics.median(idle)
    return {
        "service": service,
        "load": name,
        "requests": len(loaded),
        "failed": failed,
        "idle_ms": 1000 * usual,
        "loaded_ms": 1000 * statistics.median(loaded),
        "times": statistics.median(loaded) / usual,
        "slowest_times": max(loaded) / usual,
    }


@contextmanager
def stalled(server, count, sent):
    """Connections that send these bytes, and then nothing."""
    with ExitStack() as sockets:
        for _ in range(count):
            address = "127.0.0.1", server.settings["port"]
            sockets.enter_context(socket.create_connection(address)).sendall(sent)
        yield


def provider(folder, options):
    photo, [image, *_] = phone_photo(), jpegs(2)
    url, canvas = "/classify?task=task", options.canvas
    with Spawned("provider", folder) as server, ThreadPoolExecutor(1) as pool:
        deep = {"backbone": options.deep, "form": "lora", "rank": 16, "mapping": "head"}
        file = random_prompt(
            canvas=canvas, frame=canvas * 30 // 224, **deep if options.deep else {}
        )
        server.http.post("/prompts?task=task", content=file.to_bytes()).raise_for_status()
        ask = partial(server.client(server.new_key("other", "client")).post, url, content=image)
        ask().raise_for_status()

        @contextmanager
        def one_request(files):
            reply = pool.submit(server.http.post, url, files=[("files", each) for each in files])
            admitted = f"wvprompt_waiting_images {len(files)}.0"
            wait_until(lambda: reply.done() or admitted in server.http.get("/metrics").text)
            yield lambda: not reply.done()
            reply.result().raise_for_status()

        def upload(size):
            head = f"POST {url} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {server.key}\r\n"
            return f"{head}Content-Length: {size + 1000}\r\n\r\n".encode() + bytes(size)

        photos = [photo] * ((120 << 20) // len(photo))
        loads = {
            "256 images in one request": partial(one_request, [image] * 256),
            f"{len(photos)} phone photos in one request": partial(one_request, photos),
            # Together, just over the bytes that may wait.
            "5 stalled uploads": partial(stalled, server, 5, upload((512 << 20) // 5 + 1)),
            "100 stalled bodies": partial(stalled, server, 100, upload(10)),
            "500 half-sent headers": partial(stalled, server, 500, b"GET / HTTP/1.1\r\nHost: x"),
        }
        for name, load in loads.items():
            yield compare("provider", name, ask, load, options.rounds)


def developer(folder, options):
    few, many = (zipped(class_folders({"a": count, "b": count})) for count in (10, 2000))
    bomb = tarred({f"a/{number}.png": bytes(2**25) for number in range(4)}, "bz2")
    with (
        Spawned("developer", folder, allow_outgoing="127.0.0.1/32", job_slots=0) as server,
        ThreadPoolExecutor(45) as pool,
    ):
        other = server.client(server.new_key("other", "developer"))
        listing = partial(other.get, "/prompts")
        uploading = partial(other.post, "/datasets", files={"file": few})
        uploading().raise_for_status()

        @contextmanager
        def slow_calls():
            with socket.create_server(("127.0.0.1", 0), backlog=64) as silent:
                body = {"url": f"http://127.0.0.1:{silent.getsockname()[1]}", "key": "key"}
                connect = partial(server.http.put, "/connections/verifier", json=body)
                calls = [pool.submit(connect) for _ in range(45)]
                wait(calls, return_when=FIRST_COMPLETED)
                yield lambda: not all(call.done() for call in calls)
            wait(calls)

        @contextmanager
        def uploads(data):
            send = partial(server.http.post, "/datasets", files={"file": data})
            calls = [pool.submit(send) for _ in range(4)]
            yield lambda: not all(call.done() for call in calls)
            wait(calls)

        loads = {
            "45 calls to a hung verifier": (listing, slow_calls),
            "4 small archives of 128 MiB of zeros": (uploading, partial(uploads, bomb)),
            "4 uploads of 4,000 images": (uploading, partial(uploads, many)),
        }
        for name, (ask, load) in loads.items():
            yield compare("developer", name, ask, load, options.rounds)


def training(folder, options):
    """The other account's request is a whole job, of about half a minute."""
    with Spawned("developer", folder) as server:
        keys = server.key, server.new_key("other", "developer")
        busy, other = clients = [DeveloperClient(server.url, key) for key in keys]
        files = {"file": zipped(digit_files())}
        datasets = [each.send("POST", "/datasets", files=files).json()["id"] for each in clients]

        def ask():
            job = other.start_job(datasets[1], **TINY | {"epochs": SHORT_EPOCHS}).id
            other.wait(job)
            return other.send("GET", f"/jobs/{job}")

        @contextmanager
        def long_job():
            job = busy.start_job(datasets[0], **TINY | {"epochs": 1000, "canvas": 224}).id
            wait_until(lambda: busy.job(job).status == "running")
            yield
            busy.cancel(job)

        ask()
        yield compare("developer", "a job of 1,000 epochs", ask, long_job, options.rounds, 2)


def verifier(folder, options):
    """The other account's request is a whole audit."""
    with Spawned("verifier", folder, allow_outgoing="127.0.0.1/32") as server, Suspects() as apis:
        sleeper = VerifierClient(server.url, server.key)
        other = VerifierClient(server.url, server.new_key("other", "developer"))
        asleep, leak = make_leak(sleeper), make_leak(other)
        later = apis.add(lambda _: (429, {}, {"Retry-After": "1800"}))
        body = {"claim": leak.id, "suspect": {"url": apis.serving(leak.copy).url}, "rate": 1000}

        def ask():
            reply = other.send("POST", "/verify", json=body)
            assert reply.json()["status"] == "done"
            return reply

        @contextmanager
        def sleeping_audits():
            audits = [sleeper.start_audit(asleep.id, later.url).id for _ in range(20)]
            wait_until(lambda: all(sleeper.audit(audit).queries for audit in audits))
            yield
            for audit in audits:
                sleeper.cancel(audit)

        ask()
        name = "20 audits asleep on Retry-After"
        yield compare("verifier", name, ask, sleeping_audits, options.rounds)


SERVICES = {service.__name__: service for service in (provider, developer, training, verifier)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=SERVICES, help="measure these loads alone")
    parser.add_argument("--canvas", type=int, default=224)
    parser.add_argument("--deep", metavar="BACKBONE", help="in place of a frame on ResNet-18")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for name in [options.only] if options.only else SERVICES:
        with tempfile.TemporaryDirectory() as folder:
            record(f"fairness-{name}", list(SERVICES[name](Path(folder), options)))


if __name__ == "__main__":
    main()
