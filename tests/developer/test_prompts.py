import hashlib
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import delete

from tests.archives import zipped
from tests.developer.tiny import digit_files
from wvprompt import images
from wvprompt.client.developer import DeveloperClient
from wvprompt.client.provider import ProviderClient
from wvprompt.client.verifier import VerifierClient
from wvprompt.errors import ConflictError, InvalidInputError, NotFoundError
from wvprompt.formats.bundle import Bundle
from wvprompt.formats.prompt_file import PromptFile
from wvprompt_verifier.tables import LicenceRow


@pytest.fixture(scope="module", autouse=True)
def connected(client, verifier, provider):
    client.connect("verifier", verifier.url, verifier.key)
    client.connect("provider", provider.url, provider.key)


@pytest.fixture(scope="module")
def drawn(verifier):
    def drawn_(claim):
        with VerifierClient(verifier.url, verifier.key) as client:
            return {licence.licensee: licence for licence in client.licences(claim)}

    return drawn_


@pytest.fixture
def newcomer(server, client, prompt, tmp_path, request):
    """Another account, with its own upload of the bundle and no connections."""
    (tmp_path / "a.bundle").write_bytes(client.bundle(prompt.id))
    with DeveloperClient(server.url, server.new_key(request.node.name, "developer")) as other:
        yield other, other.add_prompt(tmp_path / "a.bundle")


def test_a_download_is_the_copy_that_the_verifier_drew(client, prompt, drawn):
    bundle = Bundle.from_bytes(client.bundle(prompt.id))
    client.license(prompt.id, "Acme")
    copies = {"owner": client.download(prompt.id), "Acme": client.download(prompt.id, " Acme ")}
    licences = drawn(client.prompt(prompt.id).claim)
    for licensee, copy in copies.items():
        assert copy == bundle.copy(licences[licensee].signs).to_bytes()
        assert copy != bundle.prompt.to_bytes()
        assert PromptFile.from_bytes(copy).header == bundle.prompt.header
    assert client.download(prompt.id, "Acme") == copies["Acme"]


def test_a_master_file_of_release_2_is_ignored_and_erased_with_its_prompt(
    server, newcomer, verifier
):
    other, prompt = newcomer
    other.connect("verifier", verifier.url, verifier.new_key("master", "developer"))
    copy, storage = other.download(prompt.id), server.context.storage
    [bundle_key] = (key for key in storage.keys(f"prompts/{prompt.id}") if key.endswith("/file"))
    storage.put(bundle_key.replace("/file", "/master"), b"never read")
    assert other.download(prompt.id) == copy
    other.delete_prompt(prompt.id)
    assert not storage.keys(f"prompts/{prompt.id}")


def test_a_repeat_reuses_the_licence_and_adds_its_urls(client, prompt, drawn):
    urls = [f"https://{name}.example/classify" for name in "abcdef"]
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda url: client.license(prompt.id, "Café", [url]), urls))
    again = client.license(prompt.id, "Cafe\u0301")
    assert {reply.serial for reply in replies} == {again.serial}
    assert sorted(again.urls) == sorted(drawn(again.claim)["Café"].urls) == urls
    assert again in client.licences(prompt.id)
    assert again.protected is prompt.report.protected is False


def test_a_licence_that_the_verifier_lost_is_restored_not_redrawn(client, prompt, verifier, drawn):
    claim = client.license(prompt.id, "Lost").claim
    before = drawn(claim)["Lost"]
    for mend in (
        lambda: client.register_claim(prompt.id),
        lambda: client.license(prompt.id, "Lost", ["https://lost.example/"]),
    ):
        with verifier.context.db.write() as session:
            session.execute(delete(LicenceRow).filter_by(licensee="Lost"))
        mend()
        after = drawn(claim)["Lost"]
        assert (after.signs, after.drawn_at) == (before.signs, before.drawn_at)


def test_publishing_serves_a_licensed_copy_at_a_licensed_url(server, client, prompt, provider):
    path, headers = f"/prompts/{prompt.id}/publish", {"Idempotency-Key": "publish"}
    body = {"task": "digits", "licensee": "Shop"}
    first, second = (server.http.post(path, json=body, headers=headers).json() for _ in range(2))
    assert first == second
    assert first["licence"]["urls"] == [first["url"]] == [f"{provider.url}/classify?task=digits"]
    served = ProviderClient(provider.url, provider.key)
    assert [version.sha256 for version in served.prompts("digits")] == [
        hashlib.sha256(client.download(prompt.id, "Shop")).hexdigest()
    ]
    assert served.classify("digits", digit_files()["one/0.png"]) in prompt.classes
    assert client.publish(prompt.id, "digits", confirm=True).version == 2


def test_anothers_task_is_never_added_to_a_licence(client, prompt, provider):
    rival = ProviderClient(provider.url, provider.new_key("rival", "developer"))
    rival.publish("taken", client.download(prompt.id))
    with pytest.raises(ConflictError):
        client.publish(prompt.id, "taken", "Careful")
    assert "Careful" not in {licence.licensee for licence in client.licences(prompt.id)}


def test_connections_are_tried_before_they_are_saved(newcomer, verifier, provider):
    other, prompt = newcomer
    for url, key, cause in [
        (verifier.url, "wrong", "valid API key"),
        (provider.url, provider.key, "a provider's, not a verifier's"),
        (verifier.url, verifier.new_key("guest", "auditor"), "role developer"),
    ]:
        with pytest.raises(InvalidInputError, match=cause):
            other.connect("verifier", url, key)
    with pytest.raises(ConflictError, match="has no verifier"):
        other.download(prompt.id)
    saved = other.connect("verifier", f"{verifier.url}/", verifier.new_key("guest", "developer"))
    assert other.connections() == [saved]
    assert other.license(prompt.id, "First").serial == 1
    other.disconnect("verifier")
    assert other.connections() == []


def test_deleting_frees_the_storage_and_leaves_the_claim(server, newcomer, verifier):
    other, prompt = newcomer
    key = verifier.new_key("leaver", "developer")
    other.connect("verifier", verifier.url, key)
    claim = other.license(prompt.id).claim
    other.delete_prompt(prompt.id)
    assert not server.context.storage.keys(f"prompts/{prompt.id}")
    assert not list(other.prompts())
    with pytest.raises(NotFoundError):
        other.bundle(prompt.id)
    assert VerifierClient(verifier.url, key).claim(claim).licences == 1


def test_secrets_are_encrypted_at_rest(server, client, prompt, verifier):
    bundle = Bundle.from_bytes(client.bundle(prompt.id))
    pixels, vectors = (part.tensors["pixels"].tobytes() for part in (bundle.prompt, bundle.code))
    client.license(prompt.id)
    stored = server.stored()
    assert prompt.name.encode() in stored
    for secret in (pixels[:64], vectors[:64], b'"png"', b'"signs"', verifier.key.encode()):
        assert secret not in stored


def test_the_picture_is_the_canvas(client, prompt):
    assert images.decode(client.picture(prompt.id)).size == (32, 32)


def test_a_pickle_is_refused(server):
    reply = server.http.post("/prompts", files={"file": pickle.dumps({"a": 1})})
    assert reply.status_code == 422
    assert "wvprompt import" in reply.json()["detail"]


def test_a_job_cannot_start_from_anothers_prompt(server, prompt):
    stranger = server.client(server.new_key("stranger", "developer"))
    own = stranger.post("/datasets", files={"file": zipped(digit_files(5))}).json()["id"]
    assert stranger.post("/jobs", json={"dataset": own, "prompt": prompt.id}).status_code == 404
