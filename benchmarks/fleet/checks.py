"""The services' state against the workload's ledger. Each check yields what is wrong."""

from collections import Counter

from sqlalchemy import select, update

from benchmarks.fleet.workload import BITS, sha256
from wvprompt.claims.draws import signs_from
from wvprompt.evidence import pack
from wvprompt.evidence.certificate import check
from wvprompt.files import PARTIAL
from wvprompt.formats.bundle import Bundle
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.server.store import trash
from wvprompt.server.store.tables import Trash, now
from wvprompt_developer.tables import PromptRow
from wvprompt_verifier import claims


def faults_in(work, *, excuse=None):
    """`excuse` is the one message with which a job may have failed."""
    found = [*work.faults, *work.business.faults()]
    for kind in (_jobs, _copies, _audits):
        found += kind(work, excuse)
    for kind in (_uploads, _versions, _draws, _files):
        found += kind(work)
    return found + [fault for server in work.fleet.servers for fault in server.logged_faults()]


def _compare(kind, acknowledged, present, deleted):
    yield from (f"{kind} {key} is lost" for key in acknowledged.items() - present.items())
    yield from (f"{kind} {key} came back" for key in deleted & present.keys())
    if len(set(present.values())) < len(present):
        yield f"a {kind} was made twice"


def _uploads(work):
    client, storage = work.fleet.developing, work.fleet.developer.context.storage
    datasets = {item.id: item.name for item in client.datasets() if item.id != work.dataset}
    yield from _compare("dataset", work.datasets, datasets, work.deleted)
    for key, name in datasets.items():
        if sha256(storage.get(f"datasets/{key}/archive")) != work.sent["/datasets", name]:
            yield f"dataset {key} is not whole"
    made_otherwise = {*work.jobs, work.deep_prompt}
    prompts = {item.id: item.name for item in client.prompts() if item.id not in made_otherwise}
    yield from _compare("prompt", work.prompts, prompts, work.deleted)
    for key, name in prompts.items():
        if sha256(client.bundle(key)) != work.sent["/prompts", name]:
            yield f"prompt {key} is not whole"


def _versions(work):
    context = work.fleet.provider.context
    versions = {item.id: item.task for item in work.fleet.serving.prompts()}
    yield from _compare("version", work.versions, versions, work.deleted)
    for key in versions:
        if context.vault.decrypt(context.storage.get(f"prompts/{key}")) != work.copy:
            yield f"version {key} is not whole"


def _draws(work):
    verifier, developer = work.fleet.verifying, work.fleet.developing
    for claim in verifier.claims():
        drawn = list(verifier.licences(claim.id))
        if sorted(item.serial for item in drawn) != list(range(1, claim.licences + 1)):
            yield f"claim {claim.id} skipped or repeated a serial"
        if len({item.licensee for item in drawn}) < len(drawn):
            yield f"claim {claim.id} drew twice for one licensee"
        for item in drawn:
            code = item.signs[: claim.bits]
            if code != signs_from(claim.digest, item.licensee, item.nonce, claim.bits):
                yield f"{item.licensee}'s signs do not follow from their nonce"
        if claims.load(work.fleet.verifier.context, claim.id).digest() != claim.digest:
            yield f"claim {claim.id} is not whole"
    yield from (
        f"claim {c} changed" for c, d in work.claims.items() if verifier.claim(c).digest != d
    )
    now_drawn = {
        item.licensee: item.model_dump(mode="json") for item in verifier.licences(work.claim)
    }
    yield from (
        f"{name}'s draw is lost" for name, d in work.draws.items() if now_drawn.get(name) != d
    )
    held = developer.licences(work.prompt), verifier.licences(developer.prompt(work.prompt).claim)
    for licences in held:
        serials = {item.licensee: item.serial for item in licences}
        yield from _compare("licence", work.licences, serials, set())


def _jobs(work, excuse):
    client = work.fleet.developing
    jobs = {job.id: job for job in client.jobs() if job.kind != "copy"}
    prompts = {prompt.id for prompt in client.prompts()}
    if jobs.keys() != work.jobs.keys():
        yield "a job is lost, or was made twice"
    for key, first in work.jobs.items():
        job = jobs[key].model_dump(mode="json")
        if any(job[field] != first[field] for field in ("status", "ended_at", "prompt")):
            yield f"job {key} ended twice"
        if job["status"] == "done":
            seal = Bundle.from_bytes(client.bundle(key)).report.seal
            if job["recipe"]["seal"] and not seal:
                yield f"job {key}'s prompt has no seal"
        elif job["error"] != excuse or key in prompts:
            yield f"job {key} failed: {job['error']}"


def _copies(work, excuse):
    client = work.fleet.developing
    jobs = [job for job in client.jobs() if job.kind == "copy"]
    if sorted(job.licensee for job in jobs) != sorted(work.copy_jobs):
        yield "a copy's job is lost, or was made twice"
    for job in jobs:
        first = work.copy_jobs[job.licensee]
        if any(job.model_dump(mode="json")[key] != first[key] for key in ("status", "ended_at")):
            yield f"the job of {job.licensee}'s copy ended twice"
        if job.status != "done" and job.error != excuse:
            yield f"{job.licensee}'s copy failed: {job.error}"
    for licensee, digest in work.copies.items():
        copy = client.download(work.deep_prompt, licensee)
        PromptFile.from_bytes(copy)
        if sha256(copy) != digest:
            yield f"{licensee}'s copy changed"
    if len(set(work.copies.values())) < len(work.copies):
        yield "two licensees have the same copy"


def _audits(work, excuse):
    client = work.fleet.verifying
    audits, public_key = {audit.id: audit for audit in client.audits()}, client.public_key()
    if audits.keys() != work.audits.keys():
        yield "an audit is lost, or was made twice"
    for key, first in work.audits.items():
        audit = audits[key]
        if audit.model_dump(mode="json") != first:
            yield f"audit {key} ended twice"
        if audit.status != "done":
            if audit.summary != excuse:
                yield f"audit {key} failed: {audit.summary}"
            continue
        certificate = client.certificate(key)
        checked = check(certificate, public_key)
        if certificate != work.certificates[key] or (checked.licensee, checked.matches) != (
            "Leaky",
            BITS,
        ):
            yield f"audit {key} has the wrong certificate"
        pack.check(client.evidence(key), public_key)
        if sum(1 for _ in client.queries(key)) != audit.queries_per_view:
            yield f"audit {key} lost or repeated an answer"


def _kept_claims(developer):
    """A deleted prompt that has licences leaves its claim in storage."""
    keys = select(PromptRow.file_key).where(PromptRow.deleted_at.is_not(None))
    with developer.context.db.read() as session:
        return set(session.scalars(keys))


def _files(work):
    """Once the trash is due, storage has only the log and one folder for each thing that exists."""
    fleet = work.fleet
    uploads = [*fleet.developing.datasets(), *fleet.developing.prompts()]
    things = (fleet.serving.prompts(), fleet.verifying.claims(), uploads)
    for server, existing in zip(fleet.servers, things, strict=True):
        with server.context.db.write() as session:
            session.execute(update(Trash).values(due=now()))
        trash.empty(server.context)
        # A prompt's folder, at the developer service, is `prompts/ID/TRY`.
        keys = [key for key in server.context.storage.keys("") if not key.startswith("log/")]
        copies = {key for key in keys if "/copies/" in key}
        if len(copies) != (len(work.copies) if server is fleet.developer else 0):
            yield f"the {server.service} keeps more copies than were made, or fewer"
        kept = _kept_claims(server) if server is fleet.developer else set()
        yield from (f"the kept claim {key} is lost" for key in kept - {*keys})
        places = {tuple(key.split("/")[1:3]) for key in {*keys} - copies - kept}
        stored = Counter(place[0] for place in places)
        stored.subtract(thing.id for thing in existing)
        for thing, surplus in stored.items():
            if surplus:
                files = [key for key in keys if thing in key]
                yield f"the {server.service}'s files of {thing} do not match its rows: {files}"
    for path in fleet.developer.home.rglob("*"):
        left = path.name.startswith(PARTIAL) or path.parent == fleet.developer.temporary
        if left and path.is_file() and path.stat().st_size:
            yield f"{path} was left behind"
