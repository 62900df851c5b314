import base64
import json

import numpy as np
import pytest
import tritonclient.http as triton
from hypothesis import given
from hypothesis import strategies as st

from wvprompt.errors import InvalidInputError, WvpromptError
from wvprompt_provider.inference_protocol import read_request


@pytest.fixture
def ask(server):
    """Calls a method of the real Triton client, with the key."""
    client = triton.InferenceServerClient(server.url.removeprefix("http://"))
    headers = {"Authorization": f"Bearer {server.key}"}
    yield lambda method, *args, **more: getattr(client, method)(*args, headers=headers, **more)
    client.close()


def images(files, shape=None):
    array = np.array(files, dtype=object).reshape(shape or -1)
    return [triton.InferInput("image", list(array.shape), "BYTES").set_data_from_numpy(array)]


def test_triton_client_reads_health_and_metadata(ask, labelled):
    assert ask("is_server_live")
    assert ask("is_server_ready")
    assert ask("is_model_ready", "tiles")
    assert not ask("is_model_ready", "absent")
    assert ask("get_server_metadata")["extensions"] == ["binary_tensor_data"]
    assert [output["name"] for output in ask("get_model_metadata", "tiles")["outputs"]] == ["label"]


@pytest.mark.parametrize("shape", [(24,), (24, 1)])
def test_triton_client_classifies_with_its_default_binary_encoding(ask, pictures, labelled, shape):
    result = ask("infer", "tiles", images(pictures, shape), request_id="7")
    assert [label.decode() for label in result.as_numpy("label")] == labelled
    assert result.get_response()["id"] == "7"


def test_triton_client_may_ask_for_json_labels(ask, pictures, labelled):
    outputs = [triton.InferRequestedOutput("label", binary_data=False)]
    result = ask("infer", "tiles", images(pictures[:2]), outputs=outputs)
    assert result.get_output("label")["data"] == labelled[:2]


def test_triton_client_shows_the_cause_of_a_failure(ask, pictures, labelled):
    with pytest.raises(triton.InferenceServerException) as failure:
        ask("infer", "absent", images(pictures[:1]))
    assert failure.value.message().startswith("There is no task named 'absent'")
    with pytest.raises(triton.InferenceServerException, match="should be 'label'"):
        ask("infer", "tiles", images(pictures[:1]), outputs=[triton.InferRequestedOutput("scores")])


def test_the_version_that_answers_can_be_named_and_no_other(ask, pictures, labelled):
    assert ask("get_model_metadata", "tiles", "1")["versions"] == ["1"]
    assert [ask("is_model_ready", "tiles", version) for version in "12"] == [True, False]
    result = ask("infer", "tiles", images(pictures[:1]), model_version="1")
    assert result.as_numpy("label")[0].decode() == labelled[0]
    with pytest.raises(triton.InferenceServerException, match="Only version 1"):
        ask("infer", "tiles", images(pictures[:1]), model_version="2")


def test_readiness_and_errors_are_where_kserves_client_reads_them(server):
    assert server.http.get("/v2/health/ready").json() == {"live": True, "ready": True}
    reply = server.http.get("/v2/models/absent")
    assert reply.headers["content-type"] == "application/json"
    assert "no task named" in reply.json()["error"]


@pytest.mark.parametrize("parameters", [{}, {"binary_data_size": 5}])
def test_images_in_both_encodings_are_refused(parameters):
    tensor = {"name": "image", "datatype": "BYTES", "shape": [1], "data": ["eA=="]}
    text = json.dumps({"inputs": [{**tensor, "parameters": parameters}]}).encode()
    with pytest.raises(InvalidInputError, match="binary"):
        read_request(text + b"\1\0\0\0y", len(text))


def test_plain_json_carries_base64(server, pictures, labelled):
    data = [base64.b64encode(picture).decode() for picture in pictures[:3]]
    body = {"inputs": [{"name": "image", "datatype": "BYTES", "shape": [3], "data": data}]}
    assert server.http.post("/v2/models/tiles/infer", json=body).json() == {
        "model_name": "tiles",
        "model_version": "1",
        "outputs": [{"name": "label", "datatype": "BYTES", "shape": [3], "data": labelled[:3]}],
    }


@given(st.lists(st.binary(max_size=9), min_size=1, max_size=4), st.integers(0, 12))
def test_binary_data_is_read_whole_or_refused(files, cut):
    data = b"".join(len(file).to_bytes(4, "little") + file for file in files)
    data = data[: max(0, len(data) - cut)]
    tensor = {"name": "image", "datatype": "BYTES", "shape": [len(files)]}
    text = json.dumps({"inputs": [{**tensor, "parameters": {"binary_data_size": len(data)}}]})
    if cut:
        with pytest.raises(WvpromptError):
            read_request(text.encode() + data, len(text))
    else:
        assert read_request(text.encode() + data, len(text))[1] == files
