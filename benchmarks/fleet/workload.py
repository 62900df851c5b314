"""What users do while things break, and a ledger of all that the services acknowledged."""

import hashlib
import itertools
import os
import random
import time
import uuid
from collections import Counter

import httpx

from benchmarks.fleet.business import Business
from benchmarks.fleet.processes import DEEP_JOB, TINY_JOB
from tests.archives import zipped
from tests.claiming import NAMES, Model, make_claim
from tests.developer.tiny import digit_files
from tests.factories import TINY_DEEP_JOB
from tests.servers import wait_until
from wvprompt.pipeline.stages import TrainingJob
from wvprompt.prompting.datasets import open_dataset

# What a client may be told while a service, its database or its disk is away.
PASSING = (503, 507)
# Enough to name a licensee after the thousands of tries that one run's account has.
BITS = 96


class AbandonedError(Exception):
    """The user gave up, so the write may be there or not, but never in part."""


def sha256(data):
    return hashlib.sha256(data).hexdigest()


class Workload:
    def __init__(self, fleet, suspects):
        self.fleet, self.suspects = fleet, suspects
        self.replies, self.faults = Counter(), []
        self.writes = 0
        # By id or name: what was sent or first answered. `deleted` holds ids.
        self.datasets, self.prompts, self.versions, self.deleted = {}, {}, {}, set()
        self.draws, self.licences, self.claims = {}, {}, {}
        self.jobs, self.audits, self.certificates = {}, {}, {}
        # By licensee: how the job that trained their copy ended, and the digest of the copy.
        self.copy_jobs, self.copies = {}, {}
        # The digest of each upload by its name, whether or not it was acknowledged.
        self.sent = {}
        self._numbers = itertools.count(1)
        self._images = digit_files(4)
        self._recipes = itertools.cycle([TINY_JOB, DEEP_JOB])

        files = {"file": ("digits.zip", zipped(digit_files()))}
        self.dataset = self.send(fleet.developer, "POST", "/datasets", files=files).json()["id"]
        self.prompt, self.deep_prompt = self.train(), self._add_traceable_prompt()
        self.bundle = fleet.developing.bundle(self.prompt)
        self.copy = fleet.developing.download(self.prompt)
        self.claim = fleet.verifying.register(make_claim(licence_cap=100_000)).id
        self.business = business = Business(self, next(iter(self._images.values())))
        self.seal, self.reissue, self.share = business.seal, business.reissue, business.share

    def _add_traceable_prompt(self):
        """The fleet's own jobs are too short for their copies to pass the check that ends each."""
        bundle = TrainingJob(open_dataset("digits"), TINY_DEEP_JOB).finish()
        files = {"file": ("digits.bundle", bundle.to_bytes())}
        return self.send(self.fleet.developer, "POST", "/prompts", files=files).json()["id"]

    def upload(self):
        """A dataset and a bundle, of which half are deleted again."""
        name = f"upload {next(self._numbers)}"
        # Ignored as clutter, but large enough that a kill can land in the middle of its writing.
        archive = zipped(self._images | {".padding": os.urandom(1 << 19)})
        for path, data, ledger in (
            ("/datasets", archive, self.datasets),
            ("/prompts", self.bundle, self.prompts),
        ):
            self.sent[path, name] = sha256(data)
            form = {"files": {"file": ("file", data)}, "data": {"name": name}}
            made = self.attempt(self.fleet.developer, "POST", path, **form).json()
            self._keep_or_delete(self.fleet.developer, path, ledger, made["id"], name)

    def publish(self):
        task = f"task-{next(self._numbers)}"
        options = {"params": {"task": task}, "content": self.copy}
        made = self.attempt(self.fleet.provider, "POST", "/prompts", **options).json()
        self._keep_or_delete(self.fleet.provider, "/prompts", self.versions, made["id"], task)

    def draw(self):
        """Straight from the verifier, and then once more for the same licensee."""
        body = {"licensee": f"licensee {next(self._numbers)}"}
        for _ in range(2):
            path = f"/claims/{self.claim}/licences"
            drawn = self.attempt(self.fleet.verifier, "POST", path, json=body).json()
            if self.draws.setdefault(body["licensee"], drawn) != drawn:
                self.faults.append(f"{body['licensee']} was drawn twice")

    def license(self):
        """Through the developer service, which has the verifier draw."""
        body = {"licensee": f"customer {next(self._numbers)}"}
        path = f"/prompts/{self.prompt}/licences"
        issued = self.attempt(self.fleet.developer, "POST", path, json=body).json()
        self.licences[body["licensee"]] = issued["serial"]

    def train(self):
        """Every other job is a deep prompt's, with trained marks."""
        developer = self.fleet.developer
        body = {"dataset": self.dataset, "overrides": next(self._recipes)}
        job = self.send(developer, "POST", "/jobs", json=body).json()["id"]
        self.jobs[job] = self._ended(developer, f"/jobs/{job}")
        return job

    def make_copy(self):
        """A licence for the deep prompt, whose copy a worker has to train."""
        developer, path = self.fleet.developer, f"/prompts/{self.deep_prompt}"
        licensee = f"buyer {next(self._numbers)}"
        self.send(developer, "POST", f"{path}/licences", json={"licensee": licensee})
        self.send(developer, "POST", f"{path}/copies", json={"licensees": [licensee]})
        # If the first reply was lost and the copy is made, a repeat names no job. The list does.
        jobs = self.send(developer, "GET", "/jobs", params={"limit": 100}).json()["items"]
        job = next(job["id"] for job in jobs if job["licensee"] == licensee)
        self.copy_jobs[licensee] = self._ended(developer, f"/jobs/{job}")
        if self.copy_jobs[licensee]["status"] == "done":
            copy = self.send(developer, "GET", f"{path}/download", params={"licensee": licensee})
            self.copies[licensee] = sha256(copy.content)

    def audit(self):
        """A new claim, a licence, and an audit of a suspect that serves that licence's copy."""
        verifier = self.fleet.verifier
        claim = make_claim(NAMES[:3], bits=BITS, per_class=4, seed=next(self._numbers))
        made = self.send(verifier, "POST", "/claims", json=claim.model_dump(mode="json")).json()
        self.claims[made["id"]] = claim.digest()
        path, body = f"/claims/{made['id']}/licences", {"licensee": "Leaky"}
        signs = self.send(verifier, "POST", path, json=body).json()["signs"]
        body = {
            "claim": made["id"],
            "suspect": {"url": self.suspects.serving(Model(claim, signs)).url},
        }
        audit = self.send(verifier, "POST", "/verify?wait=0", json=body).json()["id"]
        self.audits[audit] = self._ended(verifier, f"/audits/{audit}")
        if self.audits[audit]["status"] == "done":
            path = f"/audits/{audit}/certificate"
            self.certificates[audit] = self.send(verifier, "GET", path).content

    def _keep_or_delete(self, server, path, ledger, made, name):
        if random.random() < 0.5:
            ledger[made] = name
        else:
            self.attempt(server, "DELETE", f"{path}/{made}")
            self.deleted.add(made)

    def _ended(self, server, path):
        def ended():
            state = self.send(server, "GET", path).json()
            return state["status"] not in ("queued", "running") and state

        return wait_until(ended, 300)

    def attempt(self, server, method, path, **options):
        return self.send(server, method, path, patient=random.random() < 0.5, **options)

    def send(self, server, method, path, *, patient=True, repeatable=True, **options):
        """Sends again, with one idempotency key, for as long as the failure is a passing one."""
        headers, deadline = options.pop("headers", {}), time.monotonic() + 300
        if repeatable:
            headers["Idempotency-Key"] = uuid.uuid4().hex
        for attempt in itertools.count():
            try:
                reply = server.http.request(method, path, headers=headers, **options)
            except httpx.TransportError:
                self.replies["cut"] += 1
            else:
                self.replies[reply.status_code] += 1
                # The first try of a delete may have worked.
                if reply.is_success or (attempt and (method, reply.status_code) == ("DELETE", 404)):
                    self.writes += method != "GET"
                    return reply
                unclear = reply.status_code == 507 and "disk is full" not in reply.text
                if reply.status_code not in PASSING or unclear:
                    self.faults.append(f"{method} {path}: {reply.status_code} {reply.text}")
                    raise AbandonedError
            assert time.monotonic() < deadline, f"{method} {path} never came back"
            time.sleep(0.3)
            if not patient:
                raise AbandonedError
