import pytest

from tests.archives import class_folders, labelled_paths, noise_png, tree, write_folder, zipped
from tests.developer.tiny import TINY, digit_files, upload
from tests.servers import ROOT, Server
from wvprompt import images
from wvprompt.errors import InvalidInputError, NotFoundError
from wvprompt.progress import silent
from wvprompt.server.store import trash
from wvprompt.server.store.keys import find_caller
from wvprompt_developer.account import Account
from wvprompt_developer.datasets import opened, reopen
from wvprompt_developer.tables import PromptRow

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


def test_a_reading_is_picked_once_and_kept(server, client, tmp_path):
    folds = write_folder(tmp_path, tree("{a,b}/{cat,dog}"))
    with pytest.raises(InvalidInputError, match="layout 'any/class': 'cat', 'dog'"):
        client.add_dataset(folds)
    added = client.add_dataset(folds, layout="any/class")
    assert ([item.name for item in added.classes], added.origins) == (
        ["cat", "dog"],
        {"folders": 16},
    )
    owner = Account(server.context, find_caller(server.context.db, server.key).account_id)
    with opened(owner, added.id, silent) as dataset:
        assert dataset.classes == ["cat", "dog"]


IMAGES = {f"img/{n}.png": noise_png() for n in range(4)}
TWINS = {"a/0.png": IMAGES["img/0.png"], "b/0.png": IMAGES["img/0.png"]}


@pytest.mark.parametrize(
    ("files", "labels"),
    [
        (tree("{eval,train}/{cat,dog}", each=1), "eval eval train train"),
        (tree("{test,train}/{a,b}", ".22", each=1), "a:test b:test a b"),
        (TWINS | {"c/broken then.png": noise_png()}, "a b"),
        (IMAGES | {"l.csv": b",id,label\n0,3,1\n1,2,1.0\n2,1,NaN\n3,0,0"}, "1 1.0 NaN 0"),
        (IMAGES | {"test.csv": b"0.png;a", "l.tsv": b"f\tlabel\tset\n2\tb\tDev"}, "a:test b:val"),
        (tree("{a,b}", each=1) | {"m.jsonl": b'{"file": "a/0.png", "label": "c"}'}, "a b"),
    ],
    ids=range(6),
)
def test_a_dataset_stored_under_version_1_keeps_its_labels(tmp_path, files, labels):
    (tmp_path / "archive").write_bytes(zipped(files))
    contents = {"broken_images": [{"path": "c/broken then.png"}]}
    dataset = reopen(tmp_path / "archive", contents, silent)
    parts = dict.fromkeys(labelled_paths(dataset.val), ":val")
    parts |= dict.fromkeys(labelled_paths(dataset.test), ":test")
    found = sorted(labelled_paths(dataset.everything).items())
    assert " ".join(label + parts.get(path, "") for path, label in found) == labels


def test_a_dataset_stored_under_version_2_keeps_its_classes(tmp_path):
    files = class_folders(dict.fromkeys(["a", "b", "no_label"], 3))
    files["old.manifest"] = b'{"source-ref": "a/0.png", "class": "b"}'
    (tmp_path / "archive").write_bytes(zipped(files))
    classes = [{"name": name} for name in ("a", "b", "no_label")]
    contents = {"version": 2, "options": {}, "classes": classes}
    assert reopen(tmp_path / "archive", contents, silent).everything.counts() == [3, 3, 3]


def test_deleting_names_the_prompts_that_need_it(server, client):
    dataset_id = upload(server, PETS).json()["id"]
    prompt = client.add_prompt(ROOT / "tests/fixtures/v1/digits.bundle", "pets")
    with server.context.db.write() as session:
        session.get_one(PromptRow, prompt.id).dataset_id = dataset_id
    needs = client.dataset_needs(dataset_id)
    assert [(item.id, item.name) for item in needs.prompts] == [(prompt.id, "pets")]
    assert client.delete_dataset(dataset_id) == needs


def test_broken_images_are_named_and_skipped_only_on_request(server, client):
    added = upload(server, digit_files() | {"one/cut.png": noise_png()[:40]}).json()
    assert [image["path"] for image in added["broken_images"]] == ["one/cut.png"]
    with pytest.raises(InvalidInputError, match=r"one/cut\.png.*skip_broken"):
        client.start_job(added["id"], **TINY)
    job = client.start_job(added["id"], skip_broken=True, **TINY | {"code_bits": 0})
    assert client.wait(job.id).classes == ["one", "two", "zero"]
    assert client.job(job.id).warnings[-1].endswith("left out: 'one/cut.png'.")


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
    assert client.delete_dataset(dataset_id).prompts == []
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
