"""
An audit over HTTP, against the time that its suspect takes to answer as many queries.

    python -m benchmarks.audit_time BUNDLE [--queries 500]

The suspect is a provider that serves the rehearsal copy. No licence matches that copy, so the audit
does not end early.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import wvprompt
from benchmarks.common import record
from benchmarks.timing import seconds
from tests.servers import Spawned


def race(bundle, queries, home):
    file = replace(bundle.rehearsal_copy(), untraceable=None)
    with (
        Spawned("provider", home, backbones=file.header.backbone) as serving,
        Spawned("verifier", home, allow_outgoing="127.0.0.1/32") as auditing,
    ):
        provider = wvprompt.ProviderClient(serving.url, serving.key)
        verifier = wvprompt.VerifierClient(auditing.url, auditing.key)
        provider.publish("task", file.to_bytes())
        claim = verifier.register(bundle.claim).id
        verifier.license(claim, "Acme")
        headers = {"Authorization": f"Bearer {serving.key}"}
        suspect = wvprompt.Suspect(url=provider.classify_url("task"), headers=headers)
        probes, audits = bundle.claim.trained.pngs, []

        def ask(count):
            for number in range(count):
                provider.classify("task", probes[number % len(probes)])

        ask(200)  # The provider makes its fast runtime, and merges a busy prompt into it.
        limits = {"rate": 1000, "budget": queries, "partial": True, "m": 0}
        audit = seconds(lambda: audits.append(verifier.verify(claim, suspect, **limits)))
        answers = seconds(lambda: ask(audits[0].queries))
    return {"queries": audits[0].queries, "audit_s": audit, "answers_s": answers}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path, help="Of a prompt with trained marks.")
    parser.add_argument("--queries", type=int, default=500)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        row = race(wvprompt.load_bundle(given.bundle), given.queries, Path(folder))
    record("audit-time", [row | {"ratio": row["audit_s"] / row["answers_s"]}])
