"""Today's services on what each release stored. See tests/fixtures/*/README.md."""

import base64
import hashlib
import json
import os
from itertools import islice

import httpx
import pytest

from tests.released import V1, V2, serving, unpack
from tests.servers import Server, backends, wait_until
from wvprompt import trace
from wvprompt.audit.suspect import Suspect
from wvprompt.client.provider import ProviderClient
from wvprompt.client.verifier import VerifierClient
from wvprompt.errors import ConflictError, NotFoundError, UnauthorizedError
from wvprompt.evidence import pack
from wvprompt.evidence.certificate import check
from wvprompt.evidence.disclosure import Disclosure
from wvprompt.formats.recipe import RETIRED
from wvprompt.licensing import Licensor
from wvprompt.server.store.backup import back_up, restore
from wvprompt.server.store.context import Context
from wvprompt_cli.services import Service, load_settings

# These say how sure the verifier is of its record, and are not what it records.
BOOKKEEPING = ["receipt", "confirmed", "restored_at", "returned_at"]


@pytest.fixture(scope="class")
def was(request, tmp_path_factory):
    """What that release answered."""
    return unpack(request.cls.release, tmp_path_factory.mktemp("released"))


@pytest.fixture(scope="class")
def now(was):
    if "WVPROMPT_TEST_POSTGRES" in os.environ:
        pytest.skip("the home is embedded, so it would run the same")
    with serving(was) as clients:
        yield clients


def as_before(found, before, but=()):
    """Today's reply, cut to the fields that it had then."""
    if hasattr(found, "model_dump"):
        found = found.model_dump(mode="json")
    if isinstance(before, dict) and isinstance(found, dict):
        return {
            name: value if name in but else as_before(found.get(name, "gone"), value, but)
            for name, value in before.items()
        }
    if isinstance(before, list):
        return [as_before(new, old, but) for new, old in zip(found, before, strict=True)]
    return found


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def holds_what_it_held(verifier, was):
    assert verifier.public_key().decode() == was.public_key
    claims = [verifier.claim(claim["id"]) for claim in was.claims]
    assert as_before(claims, was.claims, but=BOOKKEEPING) == was.claims
    for claim, licences in was.licences.items():
        assert as_before(verifier.licences(claim), licences, but=BOOKKEEPING) == licences
    assert as_before(verifier.grants(was.claim), was.grants) == was.grants
    for before in was.audits:
        assert as_before(verifier.audit(before["id"]), before, but=["summary"]) == before
        assert len(list(verifier.queries(before["id"]))) == before["queries"]
        certificate = verifier.certificate(before["id"])
        checked = check(certificate, was.public_key.encode())
        assert (checked.verdict, checked.licensee) == (before["verdict"], before["licensee"])
        packed = pack.check(verifier.evidence(before["id"]), was.public_key.encode())
        assert packed.verdict == before["verdict"]


def suspect(was, now, task):
    headers = {"Authorization": f"Bearer {was.keys['customer']}"}
    return Suspect(url=now.provider.classify_url(task), headers=headers)


class AnyRelease:
    def test_its_tasks_give_the_same_labels_to_the_same_keys(self, was, now):
        assert as_before(now.provider.tasks(), was.tasks) == was.tasks
        customer = ProviderClient(now.provider.url, was.keys["customer"])
        for task, labels in was.labels.items():
            images = [(was.folder / "images" / name).read_bytes() for name in labels]
            assert customer.classify_many(task, images) == list(labels.values())
        with pytest.raises(UnauthorizedError):
            ProviderClient(now.provider.url, was.keys["revoked"]).whoami()

    def test_its_datasets_jobs_and_prompts_are_there_and_give_the_same_copies(self, was, now):
        developer = now.developer
        assert as_before(developer.datasets(), was.datasets) == was.datasets
        # The settings of marks that are no longer made stay in the store, and leave the replies.
        jobs = [developer.job(job["id"]) for job in was.jobs]
        for found, before in zip(jobs, was.jobs, strict=True):
            kept = {k: v for k, v in (before["recipe"] or {}).items() if k not in RETIRED} or None
            assert as_before(found, before | {"recipe": kept}) == before | {"recipe": kept}
        prompts = [developer.prompt(prompt["id"]) for prompt in was.prompts]
        assert as_before(prompts, was.prompts) == was.prompts
        assert sha256(developer.bundle(was.prompt)) == was.bundle
        listed = {item.licensee for item in developer.licences(was.prompt)}
        assert listed == {item["licensee"] for item in was.licences[was.claim]}
        for licensee in ("Aurora Labs", "Borealis Ltd"):
            assert sha256(developer.download(was.prompt, licensee)) == was.copies[licensee]

    def test_its_claims_licences_grants_audits_and_certificates_hold(self, was, now):
        holds_what_it_held(now.verifier, was)
        auditor = VerifierClient(now.verifier.url, was.keys["auditor"])
        assert [claim.id for claim in auditor.claims()] == [was.claim]

    def test_its_claim_still_names_the_leak(self, was, now):
        audit = now.verifier.verify(was.claim, suspect(was, now, "stolen"), rate=1000)
        assert (audit.verdict, audit.licensee, audit.authorised) == ("copy", "Borealis Ltd", False)

    def test_its_claims_and_audits_count_in_the_lifetime_bound(self, was, now):
        verifier = now.verifier
        ordinals = sorted(verifier.claim(claim["id"]).ordinal for claim in was.claims)
        assert tuple(ordinals) == self.ordinals
        audit = verifier.verify(
            was.claim, now.provider.classify_url("stolen"), budget=1, partial=True
        )
        assert audit.tests[0].counts["audit_ordinal"] == len(list(verifier.audits(was.claim))) > 1

    def test_its_pages_open(self, was, now):
        pages = {
            "provider": ["/"],
            "developer": [f"/ui/datasets/{was.dataset}"]
            + [f"/ui/jobs/{job['id']}" for job in was.jobs]
            + [f"/ui/prompts/{prompt['id']}" for prompt in was.prompts],
            "verifier": ["/ui/audits"] + [f"/ui/audits/{audit['id']}" for audit in was.audits],
        }
        for service, paths in pages.items():
            url = getattr(now, service).url
            with httpx.Client(
                base_url=url, headers={"Origin": url}, follow_redirects=True
            ) as browser:
                browser.post("/ui/sign-in", data={"key": getattr(was.access, service).key})
                assert {path: browser.get(path).status_code for path in paths} == dict.fromkeys(
                    paths, 200
                )

    def test_its_unfinished_audit_and_job_go_on_to_their_ends(self, was, now):
        audit = now.verifier.wait(was.unfinished["audit"])
        assert (audit.verdict, audit.licensee) == ("copy", "Borealis Ltd")
        recorded = pack.check(now.verifier.evidence(audit.id)).findings.transcript.requests
        assert 0 < recorded <= audit.queries
        assert now.developer.wait(was.unfinished["job"]).name == "interrupted"

    def test_its_verifiers_backup_serves_again(self, was, tmp_path):
        target = {"database_url": None, **backends()}
        restore(
            load_settings("verifier", home=tmp_path, **target), was.folder / "backups/verifier.zip"
        )
        with Server("verifier", tmp_path, **target) as server:
            holds_what_it_held(VerifierClient(server.url, was.access.verifier.key), was)

    @pytest.mark.parametrize("service", Service)
    def test_its_backups_restore_and_a_new_one_misses_any_file(self, was, service, tmp_path):
        settings = load_settings(service, home=tmp_path, **backends())
        restored = restore(settings, was.folder / "backups" / f"{service}.zip")
        assert back_up(settings, tmp_path / "new.zip").files == restored.files > 0
        again = load_settings(service, home=tmp_path / "again", **backends())
        assert restore(again, tmp_path / "new.zip").files == restored.files

        storage = Context(settings).storage
        # The second release's `master` files are no longer read, so a backup can do without them.
        needed = sum(not key.endswith("/master") for key in storage.keys(""))
        for key in storage.keys(""):
            storage.delete(key)
        with pytest.raises(NotFoundError, match=f"lacks {needed} of the files"):
            back_up(settings, tmp_path / "new.zip")


class TestFirstRelease(AnyRelease):
    release, ordinals = V1, (1, 2)

    def test_the_receipt_beside_a_bundle_gives_the_same_copy(self, was, now):
        licence, copy = Licensor(was.folder / "library" / "digits.bundle", now.verifier).license(
            "Cedar GmbH"
        )
        assert (licence.serial, licence.urls) == (1, ["https://cedar.example/v1/classify"])
        assert sha256(copy.to_bytes()) == was.copies["Cedar GmbH"]
        assert len(list(now.verifier.claims())) <= len(was.claims) + 1  # The resumed job adds one.

    def test_its_certificates_are_handed_out_with_no_answers_and_no_transcript(self, was, now):
        for audit in was.audits:
            certificate = now.verifier.certificate(audit["id"])
            assert b"tally" not in base64.b64decode(json.loads(certificate)["payload"])
            assert pack.check(now.verifier.evidence(audit["id"])).transcript is None


class TestSecondRelease(AnyRelease):
    release, ordinals = V2, (2, 3, 4)  # Its seal was the first.

    def test_its_private_task_limited_key_and_usage_are_as_they_were(self, was, now):
        assert as_before(now.provider.sharing("licensed"), was.sharing) == was.sharing
        for name, tasks in (("aurora", ["licensed"]), ("pirate", ["stolen", "stolen-frame"])):
            seen = ProviderClient(now.provider.url, was.keys[name]).tasks()
            assert [task.name for task in seen] == tasks
        rows = islice(now.provider.usage(), len(was.usage))
        for row, before in zip(rows, was.usage, strict=True):
            assert (row.task, row.key_id) == (before["task"], before["key_id"])
            assert row.images >= before["images"]  # Today's use is added, if it is the same day.

    def test_its_second_version_gives_the_same_copies_and_a_lapsed_licence_none(self, was, now):
        for licensee, digest in was.second_copies.items():
            assert sha256(now.developer.download(was.second, licensee)) == digest
        for licensee, lapse in (("Delta AG", "revoked"), ("Eris SA", "expired")):
            with pytest.raises(ConflictError, match=lapse):
                now.developer.download(was.prompt, licensee)

    def test_the_receipts_beside_its_bundles_give_the_same_copies(self, was, now):
        for name, digest in (("digits", was.copies["Cedar GmbH"]), ("frame", was.frame_copy)):
            owner = Licensor(was.folder / "library" / f"{name}.bundle", now.verifier)
            licence, copy = owner.license("Cedar GmbH")
            assert licence.claim in (was.claim, was.frame_claim)
            assert sha256(copy.to_bytes()) == digest

    def test_its_audits_give_the_very_certificate_and_transcript_again(self, was, now):
        [audit] = [audit["id"] for audit in was.audits if audit["auditor"] == "law-firm"]
        assert now.verifier.certificate(audit) == (V2 / "certificate.json").read_bytes()
        packs = now.verifier.evidence(audit), (V2 / "evidence.zip").read_bytes()
        assert len({pack.check(each).transcript for each in packs}) == 1
        files = (
            now.verifier.disclosure(was.claim, "Borealis Ltd"),
            (V2 / "disclosure.zip").read_bytes(),
        )
        again, before = map(Disclosure.from_bytes, files)
        assert (again.claim.digest(), again.licences()) == (
            before.claim.digest(),
            before.licences(),
        )

    def test_its_schedule_runs_again_and_finds_the_frame(self, was, now):
        [before] = was.schedules

        def latest():
            found = now.verifier.schedule(before["id"]).latest
            return found.task_audit != before["latest"]["task_audit"] and found

        run = now.verifier.task_audit(wait_until(latest, 600).task_audit)
        found = run.verdict, run.licensee, run.authorised
        assert found == ("copy", "Cedar GmbH", False), run.summary

    def test_a_new_licence_of_its_prompt_is_traced(self, was, now, tmp_path):
        now.developer.license(was.prompt, "Gemini BV")
        (tmp_path / "leak").write_bytes(now.developer.download(was.prompt, "Gemini BV"))
        found = trace(was.folder / "library" / "digits.bundle", tmp_path / "leak", now.verifier)
        assert (found.verdict, found.licensee) == ("copy", "Gemini BV")
