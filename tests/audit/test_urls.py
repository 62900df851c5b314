import random
import string
import uuid

import pytest
from pydantic import ValidationError

from wvprompt.audit.masking import Mask
from wvprompt.audit.redaction import redact
from wvprompt.audit.suspect import Suspect
from wvprompt.audit.urls import is_approved, is_licensed, to_list
from wvprompt.schemas.verifier import GrantRequest, LicenceRequest, RestoreRequest

HOST = "https://api.example.com"
URL = f"{HOST}/classify?task=land"
A, B = "3f2b8c1e-5d4a-4f6b-9c7d-0a1b2c3d4e5f", "3f2b8c1e-5d4a-4f6b-9c7d-0a1b2c3d4e60"
KEYED = f"{HOST}/sk_live_x/classify?k=9f8e7d6c5b4a3921&model_id=resnet18-digits-prod-v2"


def allowed(url, typed):
    (listed,) = to_list([typed])
    return is_licensed(url, listed), is_approved(url, listed)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        (KEYED, f"{HOST}/REDACTED/classify?k=REDACTED&model_id=resnet18-digits-prod-v2"),
        (f"{URL}&v=2&Api%4Bey=abc&pw=hunter2", f"{URL}&v=2&Api%4Bey=REDACTED&pw=REDACTED"),
        (f"{HOST}/v2/models/land-use-2024/infer?deployment={A}", None),
        (f"{HOST}/api/image-classification/pets/?fast", None),
        (f"{HOST}/north-shop/digits-reader?lang=en&k=5&code=land", None),
        (f"{HOST}/flowers-classification-x7k2p/3?confidence=0", None),
        (f"{HOST}/models/google/vit-base-patch16-224", None),
        (f"{HOST}/hf-inference/models/timm/tf_efficientnetv2_b0.in1k", None),
        (f"{HOST}/Falconsai/nsfw_image_detection/dima806/MobileNetV3Small/resnet50v2", None),
        (f"{HOST}/v1/projects/123456789012/locations/us-central1/endpoints/{10**18}:predict", None),
        (f"{HOST}/customvision/v3.0/Prediction/{A}/classify/iterations/Iteration1/image", None),
        (f"{HOST}/token/abc/go?code=x9Qz", f"{HOST}/token/REDACTED/go?code=REDACTED"),
        *((f"{URL}&{'a1' * 16}{end}", f"{URL}&REDACTED") for end in ("", "=", "==", "%3D")),
    ],
)
def test_by_default_only_what_may_be_a_credential_is_hidden(url, shown):
    assert Suspect(url=url).form().url == (shown or url)


def test_a_caller_says_which_parts_are_secret():
    url = f"{HOST}/customer-north/bot12:ABC/go?region=eu&k=1&task=land&api_key=2"
    assert redact(url, []) == url.replace("=2", "=REDACTED")
    assert redact(url, ["12:ABC", "k", "task"]) == (
        f"{HOST}/customer-north/REDACTED/go?region=eu&k=REDACTED&task=REDACTED&api_key=REDACTED"
    )
    with pytest.raises(ValidationError, match="each secret part") as refusal:
        Suspect(url=KEYED, secret_parts=["sk_lvie_x"])
    assert "sk_l" not in str(refusal.value)
    said = b"resnet18-digits-prod-v2 has no key "
    assert Mask(Suspect(url=KEYED), b"key").reply(said + b"sk_live_x") == said + b"REDACTED"


@pytest.mark.parametrize(
    ("alphabet", "length"),
    [
        (string.hexdigits[:16], 16),
        (string.digits, 12),
        (string.ascii_lowercase + string.digits, 24),
        (string.ascii_letters + string.digits, 20),
        (string.ascii_letters + string.digits + "-_", 32),
        (string.ascii_letters, 32),
        (string.ascii_lowercase, 32),
    ],
)
def test_random_keys_are_hidden(alphabet, length):
    chance = random.Random(0)
    keys = ["".join(chance.choices(alphabet, k=length)) for _ in range(500)]
    assert [key for key in keys if key in redact(f"{HOST}/{key}/go?x={key}")] == []


def test_a_hidden_part_is_compared_and_never_kept():
    key, other = (f"{HOST}/{part}/classify?x={part}" for part in (A, uuid.UUID(B).hex))
    (listed,) = to_list([key])
    assert A not in listed + redact(key)
    assert to_list([listed]) == [listed]
    assert allowed(key, key) == (True, True)
    assert allowed(other, key) == allowed(listed, key) == (None, False)


@pytest.mark.parametrize(
    ("url", "licensed", "approved"),
    [
        ("https://API.example.com.:443/classify/?task=land&key=abc", True, True),
        (f"{HOST}/x/../%63lassify?task=%6Cand%20", True, True),
        ("http://api.example.com/classify?task=land", True, False),
        (f"{URL}&author=me", True, False),
        (f"{URL}&model_key=other", True, False),
        (f"{HOST}/v2/models/land/infer", True, False),
        (f"{HOST}/v2/models/land/versions/3/infer", True, False),
        (f"{HOST}/v2/models/sea/infer?task=land", False, False),
        (f"{URL}&task=sea", None, False),
        (f"{HOST}/classify?task=Land", None, False),
        (f"{HOST}/classify?TASK=land", None, False),
        (f"{HOST}/classify?TASK=sea", None, False),
        (f"{HOST}/Classify?task=land", None, False),
        (f"{HOST}/classify;x=1?task=land", None, False),
        (f"{HOST}/x/%2e%2e/classify?task=land", None, False),
        (f"{HOST}/%2563lassify?task=land", None, False),
        (f"{HOST}/v2%2Fmodels/land/infer", None, False),
        (f"{HOST}/classify/batch?task=land", None, False),
        (f"{HOST}/classify/batch?task=sea", False, False),
        ("https://www.api.example.com/classify?task=land", None, False),
        (f"{HOST}/predict?task=land", False, False),
        (f"{URL}2", False, False),
        (f"{HOST}/classify", None, False),
        (f"{HOST}:8443/classify?task=land", False, False),
        (f"{HOST}.example.org/classify?task=land", False, False),
    ],
)
def test_which_urls_are_the_same(url, licensed, approved):
    assert allowed(url, URL) == (licensed, approved)


@pytest.mark.parametrize("name", ["deployment", "code", "author", "model_id", "tenant"])
def test_a_parameter_that_picks_the_model_must_be_the_same(name):
    listed = f"{HOST}/?{name}=land"
    assert allowed(listed, listed) == (True, True)
    assert allowed(f"{HOST}/?{name}=other", listed) == (False, False)
    assert allowed(f"{listed}&{name}=other", listed) == (None, False)


@pytest.mark.parametrize(
    ("url", "listed", "licensed"),
    [
        (f"{HOST}/api%2Fclassify", f"{HOST}/api/classify", None),
        (f"{HOST}/api/classify", f"{HOST}/api%2Fclassify", None),
        (f"{HOST}/api%5Cclassify", f"{HOST}/api/classify", None),
        (f"{HOST}/v1/classify", HOST, True),
        (f"{HOST}/v1/classify", f"{HOST}/", True),
        (f"{HOST}/v1/classify", f"{HOST}/*", True),
        (f"{HOST}/v1/a/classify", f"{HOST}/v1/*", True),
        (f"{HOST}/v1/a/%2E%2E/%2E%2E/v2", f"{HOST}/v1/*", None),
        (f"{HOST}/v2/classify", f"{HOST}/v1/*", False),
        (f"{HOST}/v1/classify", f"{HOST}/v1", None),
        (f"{HOST}/v1/classify", f"{HOST}/{{version}}/class*", None),
        (f"{HOST}/digits/03", f"{HOST}/digits/3", None),
        (f"{HOST}/?deployment={B}", f"{HOST}/?deployment={A}", False),
        (f"{HOST}/{B}/classify", f"{HOST}/{A}/classify", None),
        (f"{HOST}/b72492f83dfa/classify", f"{HOST}/3f63b3c3f225/classify", False),
        (f"{HOST}/go?code={B}", f"{HOST}/go?code={A}", True),
        ("http://2130706433:81/go", "http://[::ffff:127.0.0.1]:81/go", True),
        ("http://localhost:81/go", "http://127.0.0.1:81/go", None),
        ("http://127.0.0.1:82/go", "http://127.0.0.1:81", False),
    ],
)
def test_only_a_url_that_is_surely_another_is_unlicensed(url, listed, licensed):
    assert allowed(url, listed)[0] is licensed


def test_a_grant_of_a_host_approves_no_other_route():
    assert not any(allowed(f"{HOST}/v1/classify", typed)[1] for typed in (HOST, f"{HOST}/*"))


def test_a_url_that_an_earlier_release_hashed_still_matches_and_keeps_its_entry():
    url = f"{HOST}/north-shop/go?lang=en"
    stored = f"{HOST}/REDACTED-403a68ae94838fec743c10ba/go?lang=REDACTED-e98921a72c46cbbc188ed8da"
    assert to_list([url]) == [url]
    assert (is_licensed(url, stored), is_approved(url, stored)) == (True, True)
    assert is_licensed(url.replace("north", "south"), stored) is False
    assert is_licensed(url.replace("north", "North"), stored) is None
    assert to_list([url, URL, stored], existing=[stored]) == [stored, URL]


def test_a_url_that_names_two_models_is_refused():
    with pytest.raises(ValidationError, match="two values"):
        Suspect(url=f"{URL}&task=sea")


def test_a_star_stands_for_one_part():
    assert allowed(KEYED, f"{HOST}/*/classify?k=*&model_id=*") == (True, True)
    for path in ("/a/b/classify", "/classify", "/%2E%2E/classify", "/a%2F..%2F../classify"):
        assert not any(allowed(HOST + path, f"{HOST}/*/classify"))
    starred = f"{HOST}/classify?task=%2A"
    assert (allowed(starred, starred), allowed(URL, starred)) == ((True, True), (False, False))


def test_what_the_first_release_stored_still_counts():
    stored = [f"{HOST}/sk_live_x/go?deployment=REDACTED&REDACTED", f"{URL},{HOST}/b", "http://a,b/"]
    hidden, first, second = to_list(RestoreRequest(receipt={}, urls=to_list(stored)).urls)
    assert "sk_live" not in hidden
    assert is_licensed(f"{HOST}/sk_live_x/go?deployment={A}&{B}", hidden)
    assert not is_licensed(f"{HOST}/sk_live_y/go?deployment={A}&{B}", hidden)
    assert (first, second) == (URL, f"{HOST}/b")
    with pytest.raises(ValidationError, match="give the true URL"):
        LicenceRequest(licensee="Acme", urls=[f"{HOST}/?deployment=REDACTED"])


@pytest.mark.parametrize("between", [",", ", ", " ; ", " ", "\n"])
def test_two_urls_are_never_taken_for_one(between):
    typed = [f"{HOST}{between}{URL}{between}", f"{HOST}/a,b"]
    assert LicenceRequest(licensee="Acme", urls=typed).urls == [HOST, URL, f"{HOST}/a,b"]
    assert GrantRequest(auditor="firm", urls=typed).urls == [HOST, URL, f"{HOST}/a,b"]
    with pytest.raises(ValidationError, match="full http"):
        LicenceRequest(licensee="Acme", urls=["https://a.example,b.example"])
