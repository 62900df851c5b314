import base64
import io
import json

import pytest
from PIL import Image

from tests.claiming import Model, innocent, make_claim
from tests.cli.running import wvprompt
from tests.factories import random_prompt
from tests.suspects import Suspects
from wvprompt.client.provider import ProviderClient

KEY = "sk-the-suspects-own-key"
CLAIM = make_claim(["a", "b", "c"], bits=48, licence_cap=2)


@pytest.fixture(scope="module")
def suspects():
    with Suspects() as server:
        yield server


@pytest.fixture
def leak(verifier):
    claim = verifier.register(CLAIM).id
    return claim, Model(CLAIM, verifier.license(claim, "Acme").signs)


def verify(claim, *arguments):
    return wvprompt("verify", claim, *arguments, "--samples", 12, "--rate", 1000, "--json")


def test_each_verdict_has_its_exit_code(leak, suspects):
    claim, copy = leak
    apis = [
        suspects.serving(innocent(CLAIM)),
        suspects.serving(copy),
        suspects.add(lambda _: (401, {}, {})),
    ]
    audits = [verify(claim, api.url) for api in apis]
    assert [(audit.json["verdict"], audit.code) for audit in audits] == [
        ("no_evidence", 0),
        ("copy", 3),
        ("inconclusive", 4),
    ]
    assert verify("0" * 24, apis[0].url).code == 1
    assert verify(claim).code == 2


def test_a_hugging_face_suspect_with_its_key_in_a_variable(leak, suspects, monkeypatch):
    claim, copy = leak
    api = suspects.add(lambda request: [{"label": copy.label(request.image), "score": 0.9}])
    monkeypatch.setenv("THEIR_KEY", KEY)
    monkeypatch.setenv("WVPROMPT_SUSPECT_URL", api.url)
    audit = verify(claim, "--protocol", "huggingface", "--bearer-from", "THEIR_KEY")
    assert audit.json["licensee"] == "Acme"
    assert {request.headers["Authorization"] for request in api.seen} == {f"Bearer {KEY}"}
    assert KEY not in audit.out + audit.err


def test_a_json_suspect_with_its_headers_in_a_file(leak, suspects, tmp_path):
    claim, copy = leak

    def answer(request):
        image = Image.open(io.BytesIO(base64.b64decode(json.loads(request.body)["photo"])))
        return {"top": [{"name": copy.label(image)}]}

    api = suspects.add(answer)
    (tmp_path / "headers").write_bytes(f"X-Api-Key: {KEY}\r\n\r\n".encode("utf-16"))
    form = ["--protocol", "json", "--encoding", "base64", "--field", "photo"]
    sending = ["--headers-from", tmp_path / "headers", "--header", "X-Team:blue"]
    assert verify(claim, api.url, *form, "--label", "top[0].name", *sending).code == 3
    assert (api.seen[0].headers["X-Api-Key"], api.seen[0].headers["X-Team"]) == (KEY, "blue")


def test_a_v2_suspect(stack, prompt, monkeypatch):
    assert wvprompt("publish", prompt, "--task", "v2", "--licensee", "Vee").code == 0
    monkeypatch.setenv("THEIR_KEY", stack.access.provider.key)
    url = f"{stack.access.provider.url}/v2/models/v2/infer"
    audit = verify(prompt, url, "--protocol", "v2", "--bearer-from", "THEIR_KEY")
    assert (audit.json["licensee"], audit.json["authorised"]) == ("Vee", True)


def test_a_task_is_audited_with_a_key_that_only_classifies_and_then_ends(stack, leak):
    with ProviderClient(**dict(stack.access.provider)) as provider:
        provider.publish("lent", random_prompt().to_bytes())
        before = {key.id for key in provider.list_keys()}
        audit = verify(leak[0], "--task", "lent", "--budget", 3)
        (lent,) = (key for key in provider.list_keys() if key.id not in before)
    assert "budget of 3" in audit.json["summary"]
    assert (lent.roles, lent.revoked_at is not None) == (["client"], True)


def test_the_caller_says_what_of_a_url_is_secret(leak, suspects):
    url = suspects.serving(leak[1]).url + f"/north-shop?k={KEY}"
    ends = {
        (): "/REDACTED?k=REDACTED",
        ("--secret", "k"): "/north-shop?k=REDACTED",
        ("--show-url",): KEY,
    }
    for options, end in ends.items():
        assert verify(leak[0], url, "--budget", 1, *options).json["suspect"]["url"].endswith(end)


@pytest.mark.parametrize(
    "mistake",
    [["--header", KEY], ["--bearer-from", KEY], ["--header", f"Host: {KEY}"], ["--label", KEY]],
)
def test_a_mistake_is_refused_without_repeating_the_key(leak, suspects, mistake):
    api = suspects.serving(leak[1])
    refused = verify(leak[0], api.url, *mistake)
    assert refused.fails_with("Error")
    assert KEY not in refused.err
    assert not api.seen
