import io
import itertools
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from tests.factories import random_prompt
from tests.servers import wait_until
from wvprompt.client.provider import ProviderClient
from wvprompt.errors import InvalidInputError, NotFoundError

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
    ],
)
def test_a_malformed_body_is_explained(server, labelled, options, cause):
    reply = server.http.post(URL, **options)
    assert (reply.status_code, cause in reply.json()["detail"]) == (422, True), reply.text


def test_overload_gets_503_until_the_client_that_caused_it_hangs_up(server, pictures, labelled):
    with server.replica(max_waiting_mb=1) as small:

        def ask():
            return small.http.post(URL, content=pictures[0])

        with socket.create_connection(("127.0.0.1", small.settings["port"])) as stalled:
            head = f"POST {URL} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {small.key}\r\n"
            stalled.sendall(f"{head}Content-Length: {2 << 20}\r\n\r\n".encode() + bytes(1 << 20))
            wait_until(lambda: ask().status_code == 503)
            assert ask().headers["Retry-After"] == "1"
        wait_until(lambda: ask().is_success)
        assert '"level": "error"' not in small.log.read_text()
