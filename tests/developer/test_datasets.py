import pytest

from tests.archives import class_folders, noise_png, write_folder
from tests.developer.tiny import TINY, digit_files, upload
from tests.servers import Server
from wvprompt import images
from wvprompt.errors import InvalidInputError, NotFoundError
from wvprompt.server.store import trash

PETS = class_folders({"cat": 5, "dog": 5})


def test_a_dataset_shows_its_classes_and_samples(client, dataset):
    assert (dataset.name, dataset.images, dataset.warnings) == ("three digits", 150, [])
    assert [(c.name, c.train, c.val, c.test) for c in dataset.classes] == [
        (name, 34, 8, 8) for name in ("one", "two", "zero")
    ]
    assert images.decode(client.sample(dataset.id, dataset.classes[2].samples[0])).size == (8, 8)
    assert client.dataset(dataset.id) == dataset
    assert dataset in client.datasets()


def test_a_named_set_takes_no_storage(server, client):
    digits = client.add_dataset("digits")
    assert (digits.images, len(digits.classes)) == (1797, 10)
    assert not server.context.storage.keys(f"datasets/{digits.id}")


def test_a_csv_is_sent_with_its_images(client, tmp_path):
    table = "".join(f"{path},a {path[:3]}\n" for path in PETS).encode()
    write_folder(tmp_path, PETS | {"pets.csv": table})
    added = client.add_dataset(tmp_path / "pets.csv")
    assert (added.name, [item.name for item in added.classes]) == ("pets", ["a cat", "a dog"])
    assert "too small to give evidence" in added.warnings[0]


def test_broken_images_are_named_and_skipped_only_on_request(server, client):
    added = upload(server, digit_files() | {"one/cut.png": noise_png()[:40]}).json()
    assert [image["path"] for image in added["broken_images"]] == ["one/cut.png"]
    with pytest.raises(InvalidInputError, match=r"one/cut\.png.*skip_broken"):
        client.start_job(added["id"], **TINY)
    job = client.start_job(added["id"], skip_broken=True, **TINY | {"code_bits": 0})
    assert client.wait(job.id).classes == ["one", "two", "zero"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [(PETS | {"../x.png": b""}, "points outside"), (class_folders({"cat": 9}), "two classes")],
    ids=["outside", "one class"],
)
def test_a_refused_upload_stores_nothing(server, files, cause):
    before = server.context.storage.keys("datasets")
    reply = upload(server, files)
    assert reply.status_code == 422
    assert cause in reply.json()["detail"]
    assert server.context.storage.keys("datasets") == before


def test_a_repeated_upload_makes_one_dataset(server):
    first, second = (upload(server, PETS, **{"Idempotency-Key": "pets"}) for _ in range(2))
    assert first.status_code == 201
    assert first.json() == second.json()


def test_deleting_frees_the_storage(server, client):
    dataset_id = upload(server, PETS).json()["id"]
    assert server.context.storage.keys(f"datasets/{dataset_id}")
    client.delete_dataset(dataset_id)
    assert not server.context.storage.keys(f"datasets/{dataset_id}")
    with pytest.raises(NotFoundError):
        client.sample(dataset_id, 0)


def test_a_service_with_its_own_settings(tmp_path, server):
    guarded = Server("developer", tmp_path, max_upload_bytes=1000)
    # What a crash between a delete's commit and its clearing leaves behind.
    guarded.context.storage.put("datasets/gone/archive", b"...")
    with guarded.context.db.write() as session:
        trash.discard(session, "datasets/gone")
    with guarded:
        assert not guarded.context.storage.keys()
        assert upload(guarded, PETS).status_code == 413
        reply = guarded.http.put("/connections/verifier", json={"url": server.url, "key": "k"})
        assert "WVPROMPT_ALLOW_OUTGOING" in reply.json()["detail"]
