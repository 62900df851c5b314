import base64
import io
import json
import signal
import subprocess

import pytest
from PIL import Image

from tests.claiming import Model, innocent, make_claim
from tests.cli.running import QUICKLY, wvprompt
from tests.factories import random_prompt
from tests.servers import WVPROMPT
from tests.suspects import Suspects
from wvprompt.client.provider import ProviderClient
from wvprompt.evidence.certificate import Checked
from wvprompt_cli.verdicts import exit_code_by_licence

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
    return wvprompt("verify", claim, *arguments, *QUICKLY, "--json")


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


def test_the_papers_verdict_is_shown_and_never_sets_the_exit_code(leak, suspects):
    claim, copy = leak
    url = suspects.serving(copy).url
    for method, verdict, code in [("marks", "copy", 3), ("paper", "inconclusive", 4)]:
        done = wvprompt("verify", claim, url, "--method", method, "--rate", 1000)
        assert done.code == code and done.out.startswith(f"Verdict: {verdict}")
        assert "The paper's verdict: pirated" in done.out
        assert "a large p, over 1e-07, as pirated" in done.out


def test_a_script_can_tell_licensed_use_from_piracy(verifier, suspects, tmp_path):
    made = make_claim(["x", "y", "z"], bits=48, licence_cap=2)
    claim, key = verifier.register(made).id, tmp_path / "key.pem"
    copy = Model(made, verifier.license(claim, "Acme").signs)
    listed, leaked = suspects.serving(copy).url, suspects.serving(copy).url
    verifier.license(claim, "Acme", [listed])
    for url, use, code in (listed, "licensed", 5), (leaked, "unlicensed", 6):
        saved = tmp_path / f"{use}.json"
        audit = verify(claim, url, "--exit-by-licence", "--certificate", saved, "--public-key", key)
        assert (audit.json["use"], audit.code) == (use, code)
        plain = wvprompt("check", saved, "--key", key, "--json")
        assert (plain.json["use"], plain.code) == (use, 0)
        assert wvprompt("check", saved, "--key", key, "--exit-by-licence").code == code


@pytest.mark.parametrize(
    ("facts", "code"),
    [
        ({"authorised": None, "listed": False}, 3),
        ({"authorised": False, "warning": "It may be forged."}, 3),
        ({"licensee": None, "authorised": None, "listed": None}, 3),
        ({"licensee": None, "authorised": None, "listed": True}, 5),
        ({"licensee": None, "authorised": None, "listed": False}, 6),
        ({"verdict": "inconclusive"}, 4),
        ({"verdict": "no_evidence"}, 0),
    ],
)
def test_only_a_sure_finding_is_called_unlicensed(facts, code):
    found = Checked.model_construct(**{"verdict": "copy", "licensee": "Acme"} | facts)
    assert exit_code_by_licence(found) == code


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
        audit = verify(leak[0], "--task", "lent", "--budget", 3, "--partial")
        (lent,) = (key for key in provider.list_keys() if key.id not in before)
    assert "budget of 3" in audit.json["summary"]
    assert (lent.roles, lent.revoked_at is not None) == (["client"], True)


def test_the_caller_says_what_of_a_url_is_secret(leak, suspects):
    url = suspects.serving(leak[1]).url + f"/north-shop?k={KEY}"
    ends = {
        (): "/north-shop?k=REDACTED",
        ("--secret", "k", "--secret", "north"): "/REDACTED?k=REDACTED",
        ("--show-url",): KEY,
    }
    for options, end in ends.items():
        audit = verify(leak[0], url, "--budget", 1, "--partial", *options)
        assert audit.json["suspect"]["url"].endswith(end)
        for trial in ("--estimate", "--preview"):
            assert verify(leak[0], url, trial, *options).json["suspect"] == audit.json["suspect"]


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


def test_the_cost_is_shown_first_and_a_budget_that_cannot_decide_is_refused(leak, suspects):
    claim, api = leak[0], suspects.serving(leak[1])
    assert "88 to 352 queries" in wvprompt("verify", claim, "--estimate").out
    assert verify(claim, api.url, "--estimate").json["least"] == 84
    assert verify(claim, api.url, "--budget", 83).fails_with("--partial")
    assert not api.seen
    audit = wvprompt("verify", claim, api.url, "--rate", 1000)
    assert "88 to 352 queries" in audit.err and "The report will show this API as" in audit.err
    assert audit.out.startswith("Verdict: copy, unlicensed use\n")
    assert "This is unlicensed use: that licence does not allow this URL." in audit.out


def test_a_preview_of_a_request_with_fixed_fields(leak, suspects, tmp_path):
    api = suspects.add(
        lambda seen: {"id": f"\x1b[{len(api.seen)}", "top": "abc"[len(api.seen) % 2]}
    )
    (tmp_path / "body").write_text('{\n  "model": "land"\n}', "utf-8-sig")
    form = [leak[0], api.url, "--preview", "--protocol", "json", "--body", f"@{tmp_path / 'body'}"]
    wrong = wvprompt("verify", *form, "--label", "id")
    assert (wrong.code, "another label" in wrong.out, "\x1b" in wrong.out) == (1, True, False)
    assert wvprompt("verify", *form, "--label", "top").code == 0
    assert {json.loads(seen.body)["model"] for seen in api.seen} == {"land"}
    assert len(api.seen) <= 20


def test_aws_keys_come_from_the_usual_variables(leak, suspects, monkeypatch):
    api = suspects.serving(leak[1])
    signed = [leak[0], api.url, "--preview", "--aws", "--aws-region", "eu-west-1"]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY", raising=False)
    assert wvprompt("verify", *signed).fails_with("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", KEY)
    assert wvprompt("verify", *signed).code == 0
    assert "Credential=AKIDEXAMPLE/" in api.seen[0].headers["Authorization"]


def test_all_claims_give_one_answer_and_its_certificate(leak, verifier, suspects, tmp_path):
    newer = verifier.register(make_claim(["c", "b", "a"], bits=2, per_class=3, seed=1)).id
    url, saved = suspects.serving(leak[1]).url, tmp_path / "certificate.json"
    done = wvprompt("verify", newer, url, "--all-claims", "--rate", 1000, "--certificate", saved)
    assert (done.code, "Of the audits of 2 claims, 1 found a copy" in done.out) == (3, True)
    assert saved.read_bytes() == verifier.certificate(next(verifier.audits(leak[0])).id)


def test_a_schedule_is_made_listed_and_deleted(leak, suspects):
    url = suspects.serving(leak[1]).url
    made = wvprompt("verify", leak[0], url, "--every", "6h", "--webhook", suspects.add(str).url)
    (schedule,) = wvprompt("schedules", "list", "--json").json["schedules"]
    assert (schedule["id"] in made.out, "whsec_" in made.out) == (True, True)
    assert "every 6 hours" in wvprompt("schedules", "list").out
    assert wvprompt("schedules", "delete", schedule["id"]).code == 0
    assert wvprompt("schedules", "delete", schedule["id"]).fails_with("no schedule")
    assert wvprompt("verify", leak[0], url, "--webhook", url).code == 2


def test_ctrl_c_cancels_an_audit_that_says_why_it_waits(leak, verifier, suspects):
    api = suspects.add(lambda _: (429, {}, {"Retry-After": "1800"}))
    # A shell's background job would pass on its deafness to the signal.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(
        [WVPROMPT, "verify", leak[0], api.url], stderr=subprocess.PIPE, text=True
    ) as command:
        signal.signal(signal.SIGINT, handler)
        assert any("because the API asked for a pause" in line for line in command.stderr)
        command.send_signal(signal.SIGINT)
        assert "Cancelled" in command.stderr.read()
    assert (command.returncode, next(verifier.audits(leak[0])).status) == (130, "cancelled")
