"""The default kind of prompt, whose copies are trained. Each takes seconds, so few are made."""

import hashlib
import zipfile
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import httpx
import numpy as np
import pytest

from tests.archives import write_folder
from tests.cli.running import wvprompt
from tests.developer.deep import DEEP
from tests.developer.tiny import digit_files
from tests.exported import Exported
from tests.servers import wait_until
from wvprompt.audit.suspect import Suspect
from wvprompt.client.developer import DeveloperClient
from wvprompt.client.provider import ProviderClient
from wvprompt.client.verifier import VerifierClient
from wvprompt.errors import ConflictError, InvalidInputError, NotFoundError, WvpromptError
from wvprompt.formats.prompt_file import PromptFile
from wvprompt.licensing import Licensor, copies
from wvprompt.prompting.prompt import Prompt
from wvprompt.server.store.backup import back_up


@pytest.fixture(scope="module")
def key(server):
    return server.new_key("copier", "developer")


@pytest.fixture(scope="module")
def provider_key(provider):
    return provider.new_key("copier", "developer")


@pytest.fixture(scope="module")
def owner(server, verifier, provider, key, provider_key):
    with DeveloperClient(server.url, key) as client:
        client.connect("provider", provider.url, provider_key)
        client.connect("verifier", verifier.url, verifier.new_key("copier", "developer"))
        yield client


@pytest.fixture(scope="module")
def path(sealed, tmp_path_factory):
    file = tmp_path_factory.mktemp("copies") / "trained.bundle"
    file.write_bytes(sealed.to_bytes())
    return file


@pytest.fixture(scope="module")
def held(owner, path):
    prompt = owner.add_prompt(path).id
    drawn = owner.license_all(prompt, b"licensee\nAcme\nBolt\nCog\n")
    assert [(each.ready, each.job, each.check) for each in drawn] == [(False, None, None)] * 3
    assert list(owner.jobs()) == []
    return prompt


@pytest.fixture(scope="module")
def waited(server, owner, held):
    """The job of Acme's copy is killed once. Two downloads and a publish then wait for it."""
    [job] = owner.make_copies(held, ["Acme"])
    assert [again.id for again in owner.make_copies(held, ["Acme"])] == [job.id]
    wait_until(lambda: owner.job(job.id).progress.stage == "marking the copy")
    server.kill()
    server.start()
    with ThreadPoolExecutor(3) as pool:
        publishing = pool.submit(owner.publish, held, "trained", "Acme")
        assert not next(owner.licences(held, "Acme")).ready
        first, second = pool.map(lambda _: owner.download(held, "Acme"), range(2))
    assert first == second
    assert [(each.id, each.licensee) for each in owner.jobs()] == [(job.id, "Acme")]
    return first, publishing.result()


@pytest.fixture(scope="module")
def acme(waited):
    return waited[0]


def visit(server, key, method, path):
    with httpx.Client(base_url=server.url, headers={"Origin": server.url}, timeout=120) as visitor:
        visitor.post("/ui/sign-in", data={"key": key})
        return visitor.request(method, path).raise_for_status()


def page_of(server, key, path):
    return visit(server, key, "GET", path).text


def test_a_copy_is_kept_encrypted_with_its_check(server, key, owner, held, acme, tmp_path):
    [licence] = owner.licences(held, "Acme")
    assert (licence.ready, licence.job, owner.make_copies(held, ["Acme"])) == (True, None, [])
    assert licence.check.p_value <= 1e-12
    assert acme[-64:] not in server.stored()
    back_up(server.load_settings(), tmp_path / "backup.zip")
    names = zipfile.ZipFile(tmp_path / "backup.zip").namelist()
    assert sum(f"prompts/{held}/copies/" in name for name in names) == 1

    page = page_of(server, key, f"/ui/prompts/{held}")
    assert "Download the copy for Acme" in page
    assert "Make the copy for Bolt" in page
    licence_page = f"/ui/prompts/{held}/licence?licensee=Acme"
    assert f"{licence.check.dacc:.1%}" in page_of(server, key, licence_page)
    assert licence_page in page_of(server, key, f"/ui/jobs/{list(owner.jobs())[-1].id}")
    assert visit(server, key, "POST", f"/ui/prompts/{held}/download?licensee=Acme").content == acme


def test_the_command_gives_the_kept_copy(server, key, held, acme, tmp_path, monkeypatch):
    monkeypatch.setenv("WVPROMPT_DEVELOPER_KEY", key)
    done = wvprompt("license", held, "Acme", "--out", tmp_path / "a", "--developer", server.url)
    assert "An audit of the copy gave p ≤" in done.out
    assert (tmp_path / "a").read_bytes() == acme


def test_an_export_scores_as_the_kept_copy(server, key, held, acme):
    copy = Prompt(PromptFile.from_bytes(acme))
    side = copy.geometry.image_side
    images = np.random.default_rng(0).integers(0, 256, (4, side, side, 3), np.uint8)
    onnx = visit(server, key, "POST", f"/ui/prompts/{held}/export?licensee=Acme").content
    assert np.abs(Exported(onnx)(images) - copy(images).numpy(force=True)).max() < 1e-3


def test_a_backbone_that_is_not_allowed_draws_and_starts_nothing(server, key, owner, held):
    with server.replica(backbones="rn18", job_slots=0) as narrower:
        client = DeveloperClient(narrower.url, key)
        for refused, licensee in product((client.export, client.download), (None, "Cog")):
            with pytest.raises(InvalidInputError, match="does not allow the backbone"):
                refused(held, licensee)
    assert [each.job for each in owner.licences(held)] == [None] * 3


def test_publishing_waits_for_the_copy(owner, held, waited, provider, provider_key, verifier):
    served, published = ProviderClient(provider.url, provider_key), waited[1]
    assert published.licence.check
    [version] = served.prompts()
    assert version.sha256 == hashlib.sha256(owner.download(held, "Acme")).hexdigest()
    assert [(copy.task, copy.licensee) for copy in owner.live(held)] == [("trained", "Acme")]
    auditor = VerifierClient(verifier.url, verifier.new_key("copier", "developer"))
    suspect = Suspect(url=published.url, headers={"Authorization": f"Bearer {provider_key}"})
    audit = auditor.verify(published.licence.claim, suspect, rate=1000)
    assert (audit.verdict, audit.licensee, audit.authorised) == ("copy", "Acme", True)


def test_a_cancelled_job_ends_the_wait_and_deleting_erases_the_copies(server, owner, held, acme):
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(owner.download, held, "Cog")
        owner.cancel(wait_until(lambda: next(owner.licences(held, "Cog")).job))
        with pytest.raises(ConflictError, match=r'"Cog" has a licence, but .* cancelled'):
            waiting.result()
    job = owner.make_copies(held)[-1]
    owner.delete_prompt(held)
    assert owner.job(job.id).status == "cancelled"
    assert server.context.storage.keys(f"prompts/{held}") == []
    assert not any(licence.ready for licence in owner.licences(held))
    with pytest.raises(NotFoundError):
        owner.download(held, "Acme")


def test_a_copy_that_fails_its_check_is_never_handed_over(owner, tmp_path):
    data = owner.add_dataset(write_folder(tmp_path, digit_files(40))).id
    prompt = owner.wait(owner.start_job(data, **DEEP, blocks=1).id)
    assert (prompt.trains_copies, prompt.protected) == (True, False)
    with pytest.raises(ConflictError, match="not fit to hand over"):
        owner.download(prompt.id)
    assert [licence.ready for licence in owner.licences(prompt.id)] == [False]


def test_without_torch_nothing_is_drawn_for_a_copy(verifier, path, monkeypatch):
    monkeypatch.setattr(copies, "find_spec", lambda _: None)
    owner = Licensor(path, VerifierClient(verifier.url, verifier.new_key("light", "developer")))
    with pytest.raises(WvpromptError, match="needs the full install"):
        owner.license("Acme")
    assert owner.registered is None
