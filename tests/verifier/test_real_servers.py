"""Whole audits of a copy behind other people's serving software."""

import io
import json
import os
import signal
import subprocess
import sys
import zipfile
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from tests.servers import ROOT, Server, free_port, wait_until
from tests.suspects import Suspects, private_authority
from tests.verifier.conftest import lifetime_of, make_leak
from wvprompt.audit.suspect import Suspect
from wvprompt.client.verifier import VerifierClient
from wvprompt.evidence import transcript

LEAKY = "Leaky <b>Inc</b>"
PIRATES = "tests.verifier.pirates"
# So that they call nobody.
QUIET = {"GRADIO_ANALYTICS_ENABLED": "False", "BENTOML_DO_NOT_TRACK": "true", "HF_HUB_OFFLINE": "1"}
DECLARED = {
    "bytes": ("BYTES", [-1]),
    "uint8": ("UINT8", [-1, 32, 32, 3]),
    "fp32": ("FP32", [-1, 3, 32, 32]),
    "pairs": ("FP64", [2, 3, 32, 32]),
    "free": ("FP16", [-1, -1, -1, -1]),
    "stock": None,
}
GIVEN = {"shape": [1, 3, 32, 32], "normalisation": "unit"}


@pytest.fixture(scope="module")
def programs():
    if not (venv := os.environ.get("WVPROMPT_TEST_MODEL_SERVERS")):
        pytest.skip("WVPROMPT_TEST_MODEL_SERVERS is unset; `.ci/model-servers` prints its value")
    return Path(venv) / "bin"


@pytest.fixture(scope="module")
def folder(tmp_path_factory, owner, leak):
    folder = tmp_path_factory.mktemp("pirate")
    (folder / "claim.json").write_text(leak.claim.model_dump_json())
    (folder / "signs.json").write_text(json.dumps(owner.license(leak.id, LEAKY).signs))
    return folder


@contextmanager
def running(command, folder, *ready_paths, port=None):
    url = f"http://127.0.0.1:{(port := port or free_port())}"
    environment = os.environ | QUIET | {"PORT": str(port), "BENTOML_HOME": str(folder / "bento")}
    environment["PYTHONPATH"] = os.pathsep.join(map(str, [ROOT, ROOT / "shared"]))
    process = subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True)

    def ready():
        assert process.poll() is None
        try:
            return all(http.get(url + path).is_success for path in ready_paths)
        except httpx.TransportError:
            return False

    try:
        with httpx.Client(trust_env=False) as http:
            wait_until(ready, 300)
        yield url
    finally:
        process.terminate()  # Some workers leave the group, and only their server can end those.
        with suppress(subprocess.TimeoutExpired):
            process.wait(20)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture(scope="module")
def mlserver(programs, folder):
    port = free_port()
    settings = {"host": "127.0.0.1", "http_port": port, "grpc_port": free_port()}
    settings |= {"metrics_endpoint": None, "parallel_workers": 0, "debug": False}
    (folder / "settings.json").write_text(json.dumps(settings))
    for name, tensor in DECLARED.items():
        model = {"name": name, "implementation": f"{PIRATES}.on_mlserver.Pirate"}
        if tensor:
            model["inputs"] = [{"name": "image", "datatype": tensor[0], "shape": tensor[1]}]
        (folder / name).mkdir()
        (folder / name / "model-settings.json").write_text(json.dumps(model))
    ready = [f"/v2/models/{name}/ready" for name in DECLARED]
    with running([programs / "mlserver", "start", "."], folder, *ready, port=port) as url:
        yield f"{url}/v2/models"


@pytest.fixture(scope="module")
def kserve(programs, folder):
    command = [programs / "python", "-m", f"{PIRATES}.on_kserve"]
    with running(command, folder, "/v2/models/land/ready") as url:
        yield url


@pytest.fixture(scope="module")
def litserve(folder):
    with running([sys.executable, "-m", f"{PIRATES}.on_litserve"], folder, "/health") as url:
        yield f"{url}/predict"


@pytest.fixture
def audit(owner, leak):
    return lambda url, **fields: owner.verify(leak.id, Suspect(url=url, **fields), rate=1000)


def is_found(audit):
    assert (audit.licensee, audit.matches) == (LEAKY, 56), audit.summary
    return True


@pytest.mark.parametrize(
    ("model", "options", "view", "views"),
    [
        ("bytes", {}, "plain", 4),
        ("uint8", {}, "plain", 4),
        ("fp32", {}, "plain, unit", 16),
        ("pairs", {"normalisation": "unit"}, "plain, unit", 16),
        ("free", GIVEN, "plain, unit", 16),
        ("stock", GIVEN | {"datatype": "FP32"}, "plain, unit", 16),
    ],
)
def test_mlserver(audit, mlserver, model, options, view, views):
    found = audit(f"{mlserver}/{model}/infer", protocol="v2", **options)
    assert (found.licensee, found.view) == (LEAKY, view), found.summary
    sizes = 16 if "shape" in options else 1  # The owner could have named any usual size.
    assert found.p_value == 1024 * views * sizes * lifetime_of(found) / 2**56


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        ("absent", "Model absent not found"),
        ("stock", "its `datatype` and `shape`"),
        ("free", "where the colours go"),
    ],
)
def test_a_model_that_cannot_be_asked_costs_one_call(audit, mlserver, model, advice):
    found = audit(f"{mlserver}/{model}/infer", protocol="v2")
    assert (found.verdict, found.queries) == ("inconclusive", 1)
    assert advice in found.summary


@pytest.mark.parametrize("datatype", ["FP32", "FP16"])
def test_kserve_v2(audit, kserve, datatype):
    url = f"{kserve}/v2/models/land/infer"
    assert is_found(audit(url, protocol="v2", datatype=datatype, **GIVEN))


def test_kserve_v1_whose_top_three_need_a_reading(audit, kserve):
    url, field = f"{kserve}/v1/models/land:predict", "instances[0].image.b64"
    options = {"protocol": "json", "encoding": "base64", "field": field, "label": "predictions[0]"}
    unclear = audit(url, **options)
    assert (unclear.queries, "set `reading`" in unclear.summary) == (8, True)
    assert is_found(audit(url, reading="ranking", **options))


def test_gradio(audit, owner, programs, folder, leak):
    command = [programs / "python", "-m", f"{PIRATES}.on_gradio"]
    with running(command, folder, "/gradio_api/startup-events") as url:
        call = f"{url}/gradio_api/call"
        # Each query mostly waits in the app's queue, so two audits run side by side.
        named = {"protocol": "gradio", "body": {"mode": "land"}, "field": "image"}
        by_name = owner.start_audit(leak.id, Suspect(url=f"{call}/v2/predict", **named), rate=1000)
        found = audit(
            f"{call}/predict", protocol="gradio", body={"data": ["land"]}, field="data[1]"
        )
        assert is_found(found)
        assert (found.queries, found.suspect.options["body"]) == (
            leak.per_view,
            '{"data": ["land"]}',
        )

        assert is_found(owner.wait(by_name.id))
        assert "more inputs" in audit(f"{call}/predict", protocol="gradio").summary


def test_bentoml(audit, programs, folder):
    port, service = free_port(), f"{PIRATES}.on_bentoml:Pirate"
    command = [programs / "bentoml", "serve", service, "--host=127.0.0.1", f"--port={port}"]
    with running(command, folder, "/readyz", port=port) as url:
        form = {"protocol": "json", "encoding": "multipart", "field": "image"}
        assert is_found(audit(f"{url}/classify", body={"top_k": 1}, **form))
        summary = audit(f"{url}/classify", **form).summary
    assert ("400 Bad Request" in summary, "top_k" in summary) == (True, True), summary


@pytest.mark.parametrize(
    ("encoding", "field"), [("multipart", "upload"), ("base64", "instances[0].b64")]
)
def test_litserve(audit, litserve, encoding, field):
    options = {"encoding": encoding, "field": field, "label": "predictions[0].class"}
    assert is_found(audit(litserve, protocol="json", **options))


def test_https_under_a_private_authority(tmp_path):
    roots, certificate, key = private_authority(tmp_path)
    with (
        Suspects(tls=(certificate, key)) as suspects,
        Server("verifier", tmp_path, allow_outgoing="127.0.0.1/32", outgoing_roots=roots) as server,
        VerifierClient(server.url, server.key) as client,
    ):
        leak = make_leak(client)
        found = client.verify(leak.id, suspects.serving(leak.copy).url, rate=1000)
        pack = zipfile.ZipFile(io.BytesIO(client.evidence(found.id)))
    assert is_found(found)
    (seen,) = transcript.read(pack.read("transcript.jsonl"))[0].servers
    assert seen.address == f"127.0.0.1:{suspects.server_port}"
    assert seen.tls_certificate == certificate.read_text()
