import pytest
from pydantic import ValidationError

from wvprompt.audit.suspect import Suspect
from wvprompt.audit.urls import is_approved, is_licensed, redact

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
        {"protocol": "json", "body": {"seed": 7}},
        {"protocol": "json", "field": "image"},
        {"protocol": "json", "encoding": "base64", "field": "images[3]"},
        {"label": "class"},
        {"protocol": "v2"},
        {"protocol": "v2", "url": "http://a/v2/models/m/infer", "normalisation": [0.4, 0.2]},
        {"headers": {"X-Key": "a\r\nHost: elsewhere"}},
        {"url": "ftp://example.com"},
        {"url": "http://example.com:port/"},
        {"url": "http://me:hunter2@example.com"},
    ],
)
def test_a_caller_has_no_free_choice_of_what_is_sent_or_how_it_is_read(fields):
    with pytest.raises(ValidationError) as refusal:
        Suspect(**{"url": URL, **fields})
    assert "hunter2" not in str(refusal.value)


def test_the_form_keeps_what_names_the_model_and_hides_credentials():
    assert redact(f"{URL}-resnet18-version-2024&v=2&Api%4Bey=abc&k={'a1' * 16}") == (
        f"{URL}-resnet18-version-2024&v=2&Api%4Bey=REDACTED&k=REDACTED"
    )


@pytest.mark.parametrize("padding", ["", "=", "==", "%3D"])
def test_a_token_with_no_name_is_hidden_too(padding):
    suspect = Suspect(url=f"{URL}&{'a1' * 16}{padding}&fast")
    assert suspect.form().url == f"{URL}&REDACTED&fast"
    assert suspect.reveals_credential(f"unknown key {'a1' * 16}")


@pytest.mark.parametrize(
    ("url", "licensed", "approved"),
    [
        ("https://API.example.com.:443/classify/?task=land&key=abc", True, True),
        ("https://api.example.com/classify?task=%6Cand", True, True),
        ("http://api.example.com/classify?task=land", True, False),
        (f"{URL}&task=sea", True, False),
        (f"{URL}2", False, False),
        ("https://api.example.com/classify", False, False),
        ("https://api.example.com:8443/classify?task=land", False, False),
        ("https://api.example.com.example.org/classify?task=land", False, False),
    ],
)
def test_which_urls_are_the_same(url, licensed, approved):
    assert (is_licensed(url, URL), is_approved(url, URL)) == (licensed, approved)
