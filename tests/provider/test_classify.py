import base64
import io
import itertools
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.factories import random_prompt
from tests.servers import wait_until
from wvprompt.client.provider import ProviderClient
from wvprompt.errors import InvalidInputError, NotFoundError
from wvprompt_provider.encoded import from_base64

URL = "/classify?task=tiles"
MULTIPART = {"Content-Type": "multipart/form-data; boundary=b"}
CUT_SHORT = b'--b\r\nContent-Disposition: form-data; name="a"; filename="a"\r\n\r\nx\r\n--b\r\nCon'


def metric(server, name):
    lines = server.http.get("/metrics").text.splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith(f"{name} "))


def test_raw_and_multipart_give_the_label_and_nothing_else(server, pictures, labelled):
    one = {"label": labelled[0]}
    assert server.http.post(URL, content=pictures[0]).json() == one
    assert server.http.post(URL, files={"file": pictures[0]}).json() == one
    as_curl_sends = {"Content-Type": "application/x-www-form-urlencoded"}
    assert server.http.post(URL, content=pictures[0], headers=as_curl_sends).json() == one
    assert server.http.post(URL, files={"files": pictures[0]}).json() == {"labels": labelled[:1]}


def test_json_carries_base64_or_a_data_uri(server, pictures, labelled):
    texts, one = (
        [base64.b64encode(picture).decode() for picture in pictures],
        {"label": labelled[0]},
    )
    assert server.http.post(URL, json={"image": texts[0]}).json() == one
    uris = [f"data:image/png;base64,{text}" for text in texts]
    assert server.http.post(URL, json={"images": uris}).json() == {"labels": labelled}
    assert server.http.post(URL, json={"images": texts[:1]}).json() == {"labels": labelled[:1]}
    # The content decides, whatever the header says.
    as_notepad_saves = json.dumps({"image": uris[0]}, indent=2).encode("utf-8-sig")
    assert server.http.post(URL, content=as_notepad_saves).json() == one
    mistaken = {"Content-Type": "application/json"}
    assert server.http.post(URL, content=pictures[0], headers=mistaken).json() == one
    for too_many in ([""] * 257, [0] * 100_000):
        assert server.http.post(URL, json={"images": too_many}).status_code == 413


@given(
    st.binary(max_size=200),
    st.sampled_from([base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes]),
    st.sampled_from(["", "data:;base64,", "DATA:image/x-icon;name=a_b.png;base64,"]),
    st.sampled_from(["", "=\n"]),
)
def test_base64_is_read_as_any_tool_writes_it(file, encode, prefix, trimmed):
    assert from_base64([prefix + encode(file).decode().rstrip(trimmed)]) == [file]


def test_several_files_keep_their_order(client, pictures, labelled):
    assert client.classify_many("tiles", pictures) == labelled


def test_every_file_gets_its_label_whatever_its_part_is_named(server, pictures, labelled):
    names = itertools.cycle(["file", "file2", "files", "image"])
    parts = [(next(names), picture) for picture in pictures]
    assert server.http.post(URL, files=parts).json() == {"labels": labelled}
    assert server.http.post(URL, files={"image": pictures[0]}).json() == {"label": labelled[0]}


def test_one_version_labels_all_of_a_request_while_versions_change(client, pictures):
    files = [random_prompt([f"{name}0", f"{name}1"]).to_bytes() for name in "ab"]
    versions = [client.publish("flip", file, change_classes=True) for file in files]
    with ThreadPoolExecutor(3) as pool:
        asked = [pool.submit(client.classify_many, "flip", pictures[:8]) for _ in range(12)]
        for version in itertools.cycle(versions):
            if all(request.done() for request in asked):
                break
            client.activate(version.id)
            assert client.classify("flip", pictures[0]) in version.classes
    assert all(len({label[0] for label in request.result()}) == 1 for request in asked)


def test_any_client_key_may_classify(server, pictures, labelled):
    stranger = ProviderClient(server.url, server.new_key("stranger", "client"))
    assert stranger.classify("tiles", pictures[1]) == labelled[1]


def test_a_phone_photo_is_classified(client, labelled):
    photo = io.BytesIO()
    Image.new("RGB", (8000, 6000), "green").save(photo, "JPEG")
    assert client.classify("tiles", photo.getvalue()).startswith("forêt")


def test_tasks_share_batches_and_a_bad_image_fails_only_its_request(
    server, client, pictures, labelled
):
    for task, canvas in (("a", 32), ("b", 32), ("c", 64)):
        file = random_prompt([f"{task}0", f"{task}1"], canvas=canvas, mapping="linear")
        client.publish(task, file.to_bytes())

    def ask(number):
        task = ("tiles", "a", "b", "c")[number % 4]
        body = b"not an image" if number % 7 == 0 else pictures[number % 24]
        return task, server.http.post("/classify", params={"task": task}, content=body)

    with ThreadPoolExecutor(16) as pool:
        for number, (task, reply) in enumerate(pool.map(ask, range(120))):
            if number % 7 == 0:
                assert reply.status_code == 422
            elif task == "tiles":
                assert reply.json()["label"] == labelled[number % 24]
            else:
                assert reply.json()["label"][0] == task
    assert metric(server, "wvprompt_waiting_images") == 0


def test_errors_name_their_cause(client, pictures, labelled):
    with pytest.raises(NotFoundError, match="no task named 'tile'"):
        client.classify("tile", pictures[0])
    with pytest.raises(InvalidInputError, match="Image 2 of 3: The image is damaged"):
        client.classify_many("tiles", [pictures[0], pictures[1][:200], b""])
    with pytest.raises(InvalidInputError, match="Maximum number of files is 256"):
        client.classify_many("tiles", [b"x"] * 257)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"files": {"file": b"x"}, "data": {"file2": "b.png"}}, "file2=@PATH"),
        ({"content": CUT_SHORT, "headers": MULTIPART}, "ends before its last boundary"),
        ({"content": b"--b--\r\n", "headers": MULTIPART}, "holds no image"),
        ({"content": b"x", "params": {"task": ["a", "tiles"]}}, "`task` is given 2 times"),
        ({"files": {"file": (None, "cat.png")}}, "file=@PATH"),
        ({"content": b"x", "headers": {"Content-Type": "multipart/form-data"}}, "boundary"),
        ({"content": b"junk", "headers": MULTIPART}, "cannot be read"),
        ({"content": b""}, "empty"),
        ({"content": b"x", "params": {"task": "tiles", "top_k": 5}}, "top_k: Extra inputs"),
        ({"json": {"image": "eA==", "scores": True}}, "scores: Extra inputs"),
        ({"json": {"image": "eA==", "images": []}}, 'Send {"image"'),
        ({"json": {}}, 'Send {"image"'),
        ({"json": ["eA=="]}, 'Send {"image"'),
        ({"json": {"images": []}}, "holds no image"),
        ({"json": {"images": ["eA==", "https://example.com/a.png"]}}, "Image 2 of 2 is not a file"),
        ({"json": {"image": "forêt"}}, "not a file in base64"),
        ({"content": b'{"image": "\\ud800"}'}, "JSON cannot be used"),
        ({"content": b"[" * 5000}, "JSON cannot be used"),
    ],
)
def test_a_malformed_body_is_explained(server, labelled, options, cause):
    reply = server.http.post(URL, **options)
    assert (reply.status_code, cause in reply.json()["detail"]) == (422, True), reply.text


def test_stalled_uploads_give_503_to_their_own_account_alone(server, pictures, labelled):
    with server.replica(max_waiting_mb=5) as small:

        def ask(http=small.http):
            return http.post(URL, content=pictures[0])

        head = f"POST {URL} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {small.key}\r\n"
        with ExitStack() as sockets, small.client(small.new_key("other", "client")) as other:
            assert ask(other).is_success
            for _ in range(5):
                stalled = socket.create_connection(("127.0.0.1", small.settings["port"]))
                sent = f"{head}Content-Length: {2 << 20}\r\n\r\n".encode() + bytes(1 << 20)
                sockets.enter_context(stalled).sendall(sent)
            wait_until(lambda: ask().status_code == 503)
            assert ask(other).json() == {"label": labelled[0]}
            assert ask().headers["Retry-After"] == "1"
        wait_until(lambda: ask().is_success)
        assert '"level": "error"' not in small.log.read_text()
