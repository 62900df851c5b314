"""Kills, database restarts, S3 outages and a full disk, under the same workload and checks."""

import os
import random
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from benchmarks.fleet.checks import faults_in
from benchmarks.fleet.processes import Fleet
from benchmarks.fleet.relay import Relay
from benchmarks.fleet.workload import AbandonedError, Workload
from tests.suspects import Suspects
from wvprompt.errors import DiskFullError

# What is going on, and the process that is killed in the middle of it.
TARGETS = [
    ("upload", "developer"),
    ("train", "worker"),
    ("audit", "verifier"),
    ("draw", "verifier"),
    ("publish", "provider"),
    ("seal", "verifier"),
    ("train", "verifier"),
    ("reissue", "verifier"),
    ("share", "provider"),
    ("make_copy", "worker"),
    ("make_copy", "developer"),
    ("make_copy", "worker"),
    ("upload", "developer"),
    ("train", "worker"),
    ("audit", "verifier"),
    ("license", "verifier"),
    ("license", "developer"),
]
QUICK = ("upload", "publish", "draw", "license", "seal", "reissue", "share")
EVERYTHING = (*QUICK, "train", "make_copy", "audit")


def kills(folder, count):
    with _workload(folder / "home", folder) as work:
        lasts = {name: _seconds(getattr(work, name)) for name in EVERYTHING}
        killed = Counter()
        for number in range(count):
            activity, victim = TARGETS[number % len(TARGETS)]
            with _doing(work, [activity], once=QUICK):
                # A quick one is under way several times, so that the kill may land anywhere in it.
                time.sleep(random.uniform(0, lasts[activity] * (3 if activity in QUICK else 1)))
                _kill_and_replace(work.fleet, victim)
            killed[f"kills_in_{activity}"] += 1
        return [{"kills": count, **killed, **_result(work)}]


def postgres_restarts(folder, count):
    """Every other one is `immediate`: a crash, from which PostgreSQL recovers by its log."""
    control = os.environ["WVPROMPT_TEST_PG_CTL"]
    with _workload(folder, folder) as work:
        for number in range(count):
            with _doing(work, EVERYTHING, pause=0.3):
                time.sleep(random.uniform(0.5, 3))
                mode = ("immediate", "fast")[number % 2]
                subprocess.run([control, "restart", "--mode", mode], check=True)
        return [{"restarts": count, **_result(work)}]


def s3_outages(folder, count):
    """Connections are cut for 10 s, or else hang for longer than a download waits for a byte."""
    with Relay(urlsplit(os.environ["AWS_ENDPOINT_URL"]).port) as relay:
        os.environ["AWS_ENDPOINT_URL"] = relay.url
        with _workload(folder, folder) as work:
            for number in range(count):
                outage, seconds = (("reset", 10), ("silent", 40))[number % 2]
                with _doing(work, EVERYTHING, pause=1):
                    time.sleep(random.uniform(0.5, 3))
                    with relay.failing(outage):
                        time.sleep(seconds)
                        _require_alive(work)
            if not work.replies[503]:
                work.faults.append("no request met the outage")
            return [{"outages": count, **_result(work)}]


def _require_alive(work):
    for server in work.fleet.servers:
        if not server.http.get("/healthz").is_success:
            work.faults.append(f"the {server.service} did not answer during the outage")


def full_disk(folder, count):
    """Databases, storage and temporary files share a tmpfs, and mounting that needs root."""
    disk = folder / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256m", "tmpfs", disk], check=True)
    try:
        with _workload(disk, folder) as work:
            for _ in range(count):
                with _doing(work, EVERYTHING, pause=0.3):
                    time.sleep(random.uniform(0.5, 3))
                    _keep_full(disk / "ballast", seconds=5)
            # With no restart, everything must work again.
            if work.jobs[work.train()]["status"] != "done":
                work.faults.append("training did not come back")
            work.make_copy()
            if list(work.copy_jobs.values())[-1]["status"] != "done":
                work.faults.append("making copies did not come back")
            work.audit()
            if list(work.audits.values())[-1]["status"] != "done":
                work.faults.append("audits did not come back")
            return [{"fills": count, **_result(work, excuse=str(DiskFullError()))}]
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


@contextmanager
def _workload(home, logs):
    with Suspects() as suspects, Fleet(home, logs, suspects) as fleet:
        try:
            yield Workload(fleet, suspects)
        except BaseException:
            for server in fleet.servers:
                lines = server.log.read_text().splitlines()
                print(*[line for line in lines if '"info"' not in line][-10:], sep="\n")
            raise


@contextmanager
def _doing(work, repeated, once=(), pause=0):
    """Activities go on through the block, and each then finishes what it has begun."""
    over = threading.Event()

    def do(name):
        while True:
            with suppress(AbandonedError):
                getattr(work, name)()
            if name not in repeated or over.wait(pause):
                return

    with ThreadPoolExecutor(len(EVERYTHING)) as pool:
        running = [pool.submit(do, name) for name in {*repeated, *once}]
        try:
            yield
        finally:
            over.set()
        for activity in running:
            activity.result()


def _kill_and_replace(fleet, victim):
    if victim != "worker":
        getattr(fleet, victim).kill()
        getattr(fleet, victim).start()
        return
    fleet.worker.kill()
    fleet.worker.wait()
    # On PostgreSQL the worker never returns, and one with a home of its own has to take over.
    home = fleet.developer.home
    if not fleet.developer.context.db.embedded:
        home = home.parent / f"machine-{len(fleet.developer.workers)}"
    fleet.worker = fleet.developer.start_worker(job_slots=1, home=home)


def _keep_full(ballast, seconds):
    """Whatever space a failed write gives back is taken too."""
    deadline = time.monotonic() + seconds
    with ballast.open("wb", buffering=0) as file:
        while time.monotonic() < deadline:
            try:
                file.write(bytes(1 << 20))
            except OSError:
                time.sleep(0.05)
    ballast.unlink()


def _seconds(activity):
    started = time.monotonic()
    activity()
    return time.monotonic() - started


def _result(work, excuse=None):
    faults = faults_in(work, excuse=excuse)
    print(*faults, sep="\n")
    ended = [*work.jobs.values(), *work.copy_jobs.values(), *work.audits.values()]
    return {
        "acknowledged_writes": work.writes,
        "draws": len(work.draws) + len(work.licences),
        "seal_draws": len(work.business.seals),
        "reissues": len(work.business.reissued),
        "training_jobs": len(work.jobs),
        "copies": len(work.copies),
        "audits": len(work.audits),
        "failed_jobs": sum(job["status"] == "failed" for job in ended),
        "takeovers": work.fleet.developer.log.read_text().count("Taking over"),
        **{f"replies_{kind}": work.replies[kind] for kind in ("cut", 503, 507)},
        "faults": len(faults),
    }
