"""Schemathesis against each API. Its `st` command must be on the path."""

import json
import os
import re
import subprocess
from collections import Counter
from pathlib import Path

from benchmarks.fleet.processes import DEEP_JOB, TINY_JOB, Fleet
from benchmarks.fleet.workload import Workload
from tests.suspects import Suspects
from wvprompt.backbones.backbone import Backbone


def fuzz(folder, examples):
    for job in (TINY_JOB, DEEP_JOB):
        Backbone.load(job["backbone"])  # Download it now, because fenced services cannot.
    with Suspects() as suspects, Fleet(folder, folder, suspects, fenced=True) as fleet:
        work = Workload(fleet, suspects)
        work.audit()
        (audit,) = work.audits.values()
        fleet.worker.kill()  # Jobs are accepted, but a generated recipe could train for days.
        url, claim = suspects.add(lambda _: (404, b"", {})).url, audit["claim"]
        fleet.verifier.new_key("law firm", "auditor")
        pins = {
            "url": url,
            "dataset": work.dataset,
            "job": work.prompt,
            "claim": claim,
            "previous": work.claim,
            "licensee": "Leaky",
            "auditor": "law firm",
            "grant": fleet.verifying.grant(claim, "law firm", [url]).id,
            "schedule": fleet.verifying.add_schedule(claim, url, "1d").id,
            "task_audit": fleet.verifying.start_task_audit(claim, url).id,
            "audit": audit["id"],
            "query": next(fleet.verifying.queries(audit["id"])).id,
            "task": "digits",
            "name": "digits",
        }
        fleet.developing.license(work.prompt, "Leaky")
        served = fleet.serving.publish("digits", work.copy).id
        return [
            _fuzz(server, pins | {"prompt": prompt}, examples)
            for server, prompt in zip(fleet.servers, (served, None, work.prompt), strict=True)
        ]


def _fuzz(server, pins, examples):
    before = _statuses(server)
    pins["own_key"] = server.http.get("/keys/me").json()["id"]
    hooks = Path(__file__).with_name("schema_hooks.py")
    done = subprocess.run(
        [
            *("st", "run", f"{server.url}/openapi.json", "--checks=not_a_server_error"),
            *("--phases=examples,coverage,fuzzing", f"--max-examples={examples}", "--seed=0"),
            *("--no-shrink", "--max-redirects=0", "--suppress-health-check=all", "--warnings=off"),
            "--request-timeout=120",  # An export takes longer than the default.
            f"--header=Authorization: Bearer {server.key}",
        ],
        env=os.environ | {"SCHEMATHESIS_HOOKS": str(hooks), "PINS": json.dumps(pins)},
        cwd=server.home,
        check=False,
    )
    print(*server.logged_faults(), sep="\n")
    statuses = _statuses(server) - before
    return {
        "service": server.service,
        "routes": sum(map(len, server.http.get("/openapi.json").json()["paths"].values())),
        **{f"replies_{first}xx": statuses[first] for first in "245"},
        "faults": statuses["5"] or done.returncode,
    }


def _statuses(server):
    """By their first digit, as the server itself counted them."""
    counts, metrics = Counter(), server.http.get("/metrics").text
    for first, count in re.findall(r'requests_total{.*status="(\d)\d\d"} (\S+)', metrics):
        counts[first] += int(float(count))
    return counts
