import json
from datetime import UTC, datetime

import httpx
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from pydantic import ValidationError

from wvprompt.audit.aws import sign
from wvprompt.audit.suspect import Suspect, parse_headers
from wvprompt.audit.urls import is_approved, is_licensed, to_list
from wvprompt.errors import InvalidInputError

URL = "https://api.example.com/classify?task=land"


@pytest.mark.parametrize(
    "name",
    ["Host", " hOsT ", "Forwarded", "X-Forwarded-Host", "X_Forwarded_For", "X-Original-URL", "Via"],
)
def test_headers_that_could_reach_another_server_are_refused(name):
    with pytest.raises(ValidationError, match="is refused"):
        Suspect(url=URL, headers={name: "elsewhere"})


@pytest.mark.parametrize(
    "fields",
    [
        {"labels": {"a": "Forest"}},
        {"protocol": "json", "label": "$.results[?(@.score > 0.5)].label"},
        {"protocol": "json", "label": "results[*].label"},
        {"protocol": "json", "label": "results[-1]"},
        {"protocol": "json", "label": "a..b"},
        {"protocol": "json", "field": "image"},
        {"protocol": "json", "encoding": "base64", "field": "images[3]"},
        {"label": "class"},
        {"body": {"model": "hunter2"}},
        {"protocol": "json", "body": {"note": "hunter2" * 300}},
        {"protocol": "json", "body": '{"hunter2'},
        {"protocol": "json", "body": '{"a": NaN}'},
        {"protocol": "json", "body": '{"a": "\\ud800"}'},
        {"protocol": "json", "body": {"task": "sea"}},
        {"protocol": "json", "body": {"image": "hunter2"}, "field": "image.b64"},
        {"protocol": "json", "body": {}, "encoding": "raw"},
        {"protocol": "json", "normalisation": "unit"},
        {"protocol": "json", "encoding": "tensor", "shape": [8, 32, 32, 3]},
        {"protocol": "json", "encoding": "tensor", "shape": [5000, 5000, 3]},
        {"protocol": "gradio"},
        {"aws_secret_access_key": "hunter2"},
        {"aws_access_key_id": "id", "aws_secret_access_key": "hunter2"},
        {"protocol": "v2"},
        {"protocol": "v2", "url": "http://a/v2/models/m/infer", "normalisation": [0.4, 0.2]},
        {"headers": {"X-Key": "a\r\nHost: elsewhere"}},
        {"url": "ftp://example.com"},
        {"url": "http://example.com:port/"},
        {"url": "http://me:hunter2@example.com"},
    ],
)
def test_a_request_that_is_unclear_or_too_free_is_refused(fields):
    with pytest.raises(ValidationError) as refusal:
        Suspect(**{"url": URL, **fields})
    assert "hunter2" not in str(refusal.value)


def test_headers_are_parsed_from_lines():
    assert parse_headers(["X-Key:a:b ", " Team : blue"]) == {"X-Key": "a:b", "Team": "blue"}
    for lines, cause in ((["sk-bare"], "no colon"), (["X-Key: a", "x-key: b"], "given twice")):
        with pytest.raises(InvalidInputError, match=cause):
            parse_headers(lines)


BODY = {
    "model": "resnet18-digits-prod-v2",
    "options": {"top_k": 1, "mode": "fast", "note": "for the north shop"},
    "k": "9f8e7d6c5b4a3921",
    "api_key": "abc",
    "auth": {"user": "me", "pins": [1234]},
}


@pytest.mark.parametrize(
    ("secret_parts", "options"),
    [
        (None, BODY["options"]),
        (["k"], BODY["options"]),
        (["9f8e", "options"], dict.fromkeys(BODY["options"], "REDACTED")),
    ],
)
def test_a_body_is_recorded_without_its_secrets(secret_parts, options):
    suspect = Suspect(url=URL, protocol="json", body=json.dumps(BODY), secret_parts=secret_parts)
    assert json.loads(suspect.form().options["body"]) == {
        "model": BODY["model"],
        "options": options,
        "k": "REDACTED",
        "api_key": "REDACTED",
        "auth": {"user": "REDACTED", "pins": ["REDACTED"]},
    }
    assert "9f8e" not in repr(suspect)
    assert Suspect.model_validate_json(suspect.model_dump_json()) == suspect


def test_two_fields_with_one_path_are_both_hidden():
    body = {"a.b": "first-secret", "a": {"b": "second-secret"}}
    assert "secret" not in Suspect(url=URL, protocol="json", body=body).form().options["body"]


def test_a_body_counts_as_parameters_for_licences_and_grants():
    def full(**body):
        return Suspect(url=URL.partition("?")[0], protocol="json", body=body).full_url

    (listed,) = to_list([URL])
    assert is_licensed(full(task="land", top_k=1), listed)
    assert not is_licensed(full(task="sea"), listed)
    assert is_approved(full(task="land", auth={"token": "theirs"}), listed)
    assert not is_approved(full(task="land", webhook="https://elsewhere.example"), listed)
    assert is_approved(full(task="land", input={"top_k": 5}), f"{listed}&input.top_k=*")


@pytest.mark.parametrize("token", [None, "Fwo/token+=="])
@pytest.mark.parametrize("path", ["land/invocations", "a%20b:c/invocations?b=1&a=x%2Fy&a="])
def test_a_request_is_signed_as_botocore_signs_it(path, token, monkeypatch):
    monkeypatch.setattr(
        "botocore.auth.get_current_datetime", lambda: datetime(2026, 5, 4, tzinfo=UTC)
    )
    url = f"https://runtime.sagemaker.us-gov-west-1.amazonaws.com/endpoints/{path}"
    headers = {"Content-Type": "image/png", "X-Amzn-SageMaker-Target-Model": "a  b.tar.gz"}
    theirs = AWSRequest("POST", url, headers, b"image")
    SigV4Auth(Credentials("AKID", "s3/cret", token), "sagemaker", "us-gov-west-1").add_auth(theirs)

    keys = {"aws_access_key_id": "AKID", "aws_secret_access_key": "s3/cret"}
    suspect = Suspect(url=url, aws_session_token=token, **keys)
    ours = httpx.Request("POST", url, headers=headers, content=b"image")
    sign(ours, suspect.aws_keys())
    assert {name: ours.headers[name] for name in theirs.headers} == dict(theirs.headers)
    assert suspect.form().options == {"aws_region": "us-gov-west-1", "aws_service": "sagemaker"}
    assert "cret" not in repr(suspect)
