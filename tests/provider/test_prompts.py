import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests.factories import random_prompt
from wvprompt.client.provider import ProviderClient
from wvprompt.errors import ConflictError, ForbiddenError, InvalidInputError, NotFoundError


def version(name, seed=0):
    """A prompt file whose every label starts with `name`."""
    return random_prompt([f"{name}-0", f"{name}-1"], seed=seed).to_bytes()


def answering(client, task, pictures):
    return client.classify(task, pictures[0]).partition("-")[0]


def test_a_new_version_takes_over_and_can_be_rolled_back(client, pictures):
    client.publish("roll", version("one"))
    second = client.publish("roll", version("two"), change_classes=True)
    assert (second.version, answering(client, "roll", pictures)) == (2, "two")
    assert client.roll_back("roll").version == client.task("roll").version == 1
    assert answering(client, "roll", pictures) == "one"
    assert [(p.version, p.active) for p in client.prompts("roll")] == [(2, False), (1, True)]
    with pytest.raises(ConflictError, match="before version 1"):
        client.roll_back("roll")


def test_deleting_falls_back_then_ends_the_task_and_frees_storage(server, client, pictures):
    first, second = (
        client.publish("gone", version(name), change_classes=True) for name in ("one", "two")
    )
    client.delete_prompt(second.id)
    assert answering(client, "gone", pictures) == "one"
    third = client.publish("gone", version("three"), change_classes=True)
    assert third.version == 3
    client.delete_prompt(first.id)
    assert answering(client, "gone", pictures) == "three"
    client.delete_prompt(third.id)
    with pytest.raises(NotFoundError):
        client.classify("gone", pictures[0])
    stored = " ".join(server.context.storage.keys())
    assert not any(prompt.id in stored for prompt in (first, second, third))


def test_a_stored_prompt_is_encrypted(server, client):
    published = client.publish("sealed", version("plaintext"))
    assert b"plaintext" not in server.context.storage.get(f"prompts/{published.id}")


def test_a_task_belongs_to_its_account(server, client):
    mine = client.publish("owned", version("one"))
    other = ProviderClient(server.url, server.new_key("rival", "developer"))
    with pytest.raises(ConflictError, match="another account"):
        other.publish("owned", version("one"), change_classes=True)
    with pytest.raises(ConflictError, match="another account"):
        other.publish("owned", version("one"), activate=False)
    assert (client.task("owned").yours, other.task("owned").yours) == (True, False)
    with pytest.raises(ForbiddenError):
        other.delete_task("owned")
    for act in (other.activate, other.delete_prompt):
        with pytest.raises(NotFoundError):
            act(mine.id)
    with pytest.raises(NotFoundError):
        other.send("GET", f"/prompts/{mine.id}")
    assert list(other.prompts()) == list(other.prompts("owned")) == []
    assert other.task("owned").classes == ["one-0", "one-1"]


def test_a_client_key_cannot_publish(server):
    with pytest.raises(ForbiddenError, match="developer"):
        ProviderClient(server.url, server.new_key("owner", "client")).publish("x", version("x"))


@pytest.mark.parametrize("name", ["forêt & lac?", "<b>", "..", "50% #1"])
def test_a_name_stays_text(client, pictures, name):
    client.publish(name, version("one"))
    assert client.task(name).name == name
    assert name in [task.name for task in client.tasks()]
    assert answering(client, name, pictures) == "one"
    client.delete_task(name)
    assert name not in [task.name for task in client.tasks()]


def test_a_file_that_cannot_be_served_changes_nothing(client, pictures):
    client.publish("steady", version("one"))
    good = random_prompt()

    def with_header(**fields):
        return replace(good, header=good.header.model_copy(update=fields)).to_bytes()

    for data, cause in [
        (with_header(backbone="resnet50.tv_in1k"), "does not serve the backbone"),
        (with_header(backbone="hf-hub:someone/model"), "not a backbone"),
        (with_header(backbone_digest="sha256:" + "0" * 64), "other weights"),
        (pickle.dumps({"pixels": 1}), None),
    ]:
        with pytest.raises(InvalidInputError, match=cause):
            client.publish("steady", data)
    assert client.task("steady").version == 1


def test_a_repeated_upload_makes_one_version(server):
    def upload(data):
        headers = {"Idempotency-Key": "same"}
        return server.http.post("/prompts?task=once", files={"file": data}, headers=headers)

    assert upload(version("one")).json() == upload(version("one")).json()
    assert upload(version("two")).status_code == 422
    assert len(server.http.get("/prompts?task=once").json()["items"]) == 1


def test_the_file_that_answers_makes_no_new_version_even_without_a_key(server, client):
    def upload(seed):
        return server.http.post("/prompts?task=retry", content=version("one", seed)).json()

    with ThreadPoolExecutor(4) as pool:
        assert len({reply["id"] for reply in pool.map(upload, [0] * 4)}) == 1
    assert [upload(seed)["version"] for seed in (1, 1, 0)] == [2, 2, 3]


def test_a_staged_version_holds_its_name_and_answers_only_once_activated(server, client, pictures):
    def stage(name):
        return client.publish("stage", version(name), activate=False, change_classes=True)

    def assert_absent():
        assert "stage" not in [task.name for task in client.tasks()]
        for ask in (client.task, lambda task: client.classify(task, pictures[0])):
            with pytest.raises(NotFoundError):
                ask("stage")

    first = stage("one")
    assert (first.active, first.staged, stage("one")) == (False, True, first)
    assert_absent()
    with pytest.raises(ConflictError, match="another account"):
        ProviderClient(server.url, server.new_key("rival", "developer")).publish(
            "stage", version("one")
        )
    client.activate(first.id)
    second = stage("two")
    assert (stage("one").active, answering(client, "stage", pictures)) == (True, "one")
    third = client.activate(stage("three").id)
    assert client.roll_back("stage").id == first.id
    client.delete_prompt(third.id)
    client.delete_prompt(first.id)
    assert_absent()
    assert client.publish("stage", version("two")).id == second.id
    assert answering(client, "stage", pictures) == "two"


def test_other_classes_are_refused_with_what_differs_unless_asked_for(client):
    four, two = (random_prompt(list(classes)).to_bytes() for classes in ("abcd", "ae"))
    client.publish("pets", four)
    differs = "has 4 classes, and this prompt has 2. .* lose 'b', 'c', 'd', and gain 'e'"
    with pytest.raises(ConflictError, match=differs):
        client.publish("pets", two, activate=False)
    with pytest.raises(ConflictError, match=differs):
        client.publish("pets", two)
    assert client.publish("pets", random_prompt(list("dcba")).to_bytes()).version == 2
    assert client.publish("pets", two, change_classes=True).version == 3


def test_a_rehearsal_copy_is_refused_and_an_uncoded_file_is_served_with_a_warning(
    server, client, pictures
):
    plain = random_prompt()
    rehearsal = replace(plain, untraceable="rehearsal").to_bytes()
    for body in ({"content": rehearsal}, {"files": {"any": rehearsal}}):
        reply = server.http.post("/prompts?task=traced&change_classes=true", **body)
        assert (reply.status_code, "wvprompt license" in reply.text) == (422, True)
    assert client.publish("traced", plain.to_bytes()).warning is None
    uncoded = client.publish("traced", replace(plain, untraceable="uncoded").to_bytes())
    assert (uncoded.version, "no audit can trace" in uncoded.warning) == (2, True)
    assert next(client.prompts("traced")) == uncoded
    assert client.classify("traced", pictures[0]) in plain.header.classes
    assert "trace " not in server.http.get("/tasks/traced").text  # A pirate would like to know.


def test_two_prompt_files_publish_neither(server, client):
    files = {"file": version("one"), "file2": version("one", 1)}
    assert server.http.post("/prompts?task=pair", files=files).status_code == 422
    assert list(client.prompts("pair")) == []


def test_concurrent_uploads_each_get_a_version(client):
    files = [version("one", seed) for seed in range(6)]
    with ThreadPoolExecutor(6) as pool:
        published = pool.map(lambda data: client.publish("race", data), files)
    assert sorted(prompt.version for prompt in published) == [1, 2, 3, 4, 5, 6]
