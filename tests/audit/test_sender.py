"""The server is real and the clock is not, so that waits are exact and take no time."""

import base64
import hashlib
import json
import threading
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import formatdate
from functools import partial
from itertools import pairwise
from urllib.parse import quote

import httpx
import numpy as np
import pytest

from tests.claiming import NAMES, Model, innocent, make_claim, seeded_signs
from tests.suspects import Suspects
from wvprompt.audit import asking, sender
from wvprompt.audit.journal import Asked, Journal, Pace, StopError
from wvprompt.audit.protocols.base import NoAnswerError
from wvprompt.audit.rounds import Rounds
from wvprompt.audit.suspect import Suspect
from wvprompt.audit.transport import direct_client
from wvprompt.claims.plan import Plan, Query
from wvprompt.evidence.transcript import MAX_REPLY_BYTES

START = 1_800_000_000
PIXELS = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
CLAIM, SIGNS = make_claim(NAMES[:3], bits=56), seeded_signs(56, 1)


class LeftError(Exception):
    pass


class Script(Journal):
    """The clock and the journal. It leaves at a wait of `leaves_at` seconds, as a verifier does."""

    def __init__(self, suspects, http):
        super().__init__(budget=10_000)
        self.suspects, self.http = suspects, http
        self.now, self.waits, self.leaves_at = START, [], np.inf

    def time(self):
        return self.now

    def sleep(self, wait):
        self.waits.append(wait)
        self.now, seconds = wait.until, wait.until - self.now
        if wait.can_leave and seconds >= self.leaves_at:
            raise LeftError

    @property
    def times(self):
        return [sent.exchange.at.timestamp() - START for sent in self.sent]

    def play(self, *replies, path="", rate=1000, deadline=3600, **fields):
        remaining = iter(replies)

        def answer(seen):
            reply = next(remaining, replies[-1])
            return reply(seen) if callable(reply) else reply

        self.api = self.suspects.add(answer)
        suspect = Suspect(url=self.api.url + path, **{"protocol": "json"} | fields)
        self.new_sender = partial(
            sender.Sender, self.http, suspect, self, rate=rate, deadline=START + deadline
        )
        self.sender = self.new_sender()

    def ask(self):
        adapter = asking.adapter_for(self.sender)
        talk = partial(adapter.ask, adapter.request(PIXELS, None))
        return self.sender.ask(talk, Asked("plain", Query("clean", 0)))

    def audit(self):
        while True:
            rounds = Rounds(Plan(CLAIM, 100, 0), {"Leaky": SIGNS})
            try:
                list(asking.ask(rounds, self.new_sender()))
            except LeftError:
                self.pace = Pace.model_validate_json(self.pace.model_dump_json())
            else:
                return rounds.outcome(self.requests)

    @property
    def dropped(self):
        return [sent for sent in self.sent if sent.problem]


@pytest.fixture(scope="module")
def connection():
    with Suspects() as suspects, direct_client() as http:
        yield suspects, http


@pytest.fixture
def script(connection, monkeypatch):
    monkeypatch.setattr(sender, "time", script := Script(*connection))
    return script


def test_the_rate_and_the_deadline_hold(script):
    headers = {"content-type": "text/plain", "User-Agent": "mine"}
    script.play("River", rate=0.5, deadline=5, headers=headers)
    assert [script.ask() for _ in range(3)] == ["River"] * 3
    with pytest.raises(StopError, match="deadline"):
        script.ask()
    assert script.times == [0, 2, 4]
    headers = script.api.seen[0].headers
    assert (headers.get_all("content-type"), headers["user-agent"]) == (["image/png"], "mine")


@pytest.mark.parametrize("retry_after", ["90", formatdate(START + 90, usegmt=True)])
@pytest.mark.parametrize("status", [429, 503])
def test_retry_after_is_honoured_and_outlasts_a_restart(script, status, retry_after):
    script.play((status, {}, {"Retry-After": retry_after}), "River")
    script.leaves_at = 60
    with pytest.raises(LeftError):
        script.ask()
    assert (script.waits[0].kind, str(status) in script.waits[0].reason) == ("retry_after", True)
    script.now, script.sender = START + 40, script.new_sender()
    assert (script.ask(), script.times) == ("River", [0, 90])


def test_passing_failures_are_retried_with_growing_waits(script):
    script.play(None, (502, {}, {}), (500, {}, {"Retry-After": "soon"}), "River")
    assert script.ask() == "River"
    waits = [later - earlier for earlier, later in pairwise(script.times)]
    assert waits == pytest.approx([0.05, 0.1, 0.2], abs=1e-4)
    assert [sent.exchange.status for sent in script.sent] == [None, 502, 500, 200]


@pytest.mark.parametrize(("status", "tries"), [(400, 1), (403, 1), (500, 4)])
def test_one_refused_image_does_not_end_the_audit(script, status, tries):
    script.play(*[(status, {}, {})] * tries, "River")
    with pytest.raises(NoAnswerError, match=str(status)):
        script.ask()
    assert (script.ask(), script.requests) == ("River", tries + 1)


@pytest.mark.parametrize(("status", "least", "most"), [(500, 60, 120), (503, 600, 1200)])
def test_an_api_that_worked_is_waited_for(script, status, least, most):
    script.play("River", (status, {}, {}))
    script.ask()
    with pytest.raises(StopError, match=str(status)):
        for _ in range(100):
            with pytest.raises(NoAnswerError):
                script.ask()
    assert least < script.times[-1] < most


def fixed_window(times, now):
    return sum(time // 60 == now // 60 for time in times) < 60


def sliding_window(times, now):
    return sum(time > now - 60 for time in times) < 60


def token_bucket(times, now):
    return len(times) < 10 + now - START


@pytest.mark.parametrize(
    ("allows", "leaves_at"), [(fixed_window, np.inf), (sliding_window, 5), (token_bucket, 5)]
)
def test_sixty_a_minute_with_no_retry_after_drops_nothing(script, allows, leaves_at):
    model, times, script.leaves_at = innocent(CLAIM), [], leaves_at

    def answer(seen):
        if not allows(times, script.now):
            return 429, {"error": "slow down"}, {}
        times.append(script.now)
        return {"label": model.label(seen.image)}

    script.play(answer)
    assert (script.audit().verdict, script.dropped, len(times)) == ("no_evidence", [], 384)
    assert script.requests < 1.25 * len(times)
    assert script.now - START < 1.5 * len(times)
    assert "rate_limit" in {wait.kind for wait in script.waits}


def test_an_endless_limit_ends_at_the_deadline_with_its_explanation(script):
    script.play((429, {"error": "quota spent"}, {}))
    outcome = script.audit()
    assert (outcome.verdict, "quota spent" in outcome.summary) == ("inconclusive", True)
    assert script.requests < 30


@pytest.mark.parametrize("leaves_at", [np.inf, 5])
def test_an_endpoint_that_takes_five_minutes_to_start_loses_no_query(script, leaves_at):
    copy, script.leaves_at = Model(CLAIM, SIGNS), leaves_at
    loading = (503, {"error": "Model is currently loading"}, {})
    script.play(lambda seen: loading if script.now < START + 300 else copy.label(seen.image))
    assert (script.audit().matches, script.dropped) == (56, [])
    assert (script.waits[0].kind, "loading" in script.waits[0].reason) == ("starting", True)


def test_an_image_that_always_fails_is_not_taken_for_an_endpoint_that_starts(script):
    copy = Model(CLAIM, SIGNS)
    is_first = lambda seen: seen.body == script.api.seen[0].body  # noqa: E731
    script.play(lambda seen: (503, {}, {}) if is_first(seen) else copy.label(seen.image))
    assert (script.audit().licensee, len(script.dropped)) == ("Leaky", 1)
    assert script.now < START + 10


def test_a_dropped_connection_does_not_end_the_wait_for_an_endpoint(script):
    copy = Model(CLAIM, SIGNS)
    script.play(*[(503, {}, {})] * 12, None, lambda seen: copy.label(seen.image))
    assert (script.audit().matches, script.dropped) == (56, [])


def test_an_endpoint_that_never_starts_is_given_up(script):
    script.play((503, b"no healthy upstream", {}))
    assert "no healthy upstream" in script.audit().summary
    assert 600 < script.now - START < 1200


def test_metadata_is_waited_for_and_read_once_however_slow_the_rate(script):
    metadata = {"inputs": [{"name": "x", "datatype": "BYTES", "shape": [1]}]}
    replies = [*[(503, {}, {})] * 6, metadata, (503, {}, {})]
    script.play(*replies, path="/v2/models/m/infer", protocol="v2", rate=0.01)
    assert asking.adapter_for(script.sender).request(PIXELS, None).url.path.endswith("/infer")
    assert [wait.can_leave for wait in script.waits] == [True] * 6 + [False] * 4


def test_a_reply_with_no_label_ends_the_audit_within_ten_calls_and_is_quoted(script):
    script.play({"result": {"kind": "River"}}, label="predictions[0]")
    summary = script.audit().summary
    assert 'nothing at `predictions[0]`: "{"result": {"kind": "River"}}"' in summary
    assert script.requests <= 10


def test_an_explanation_is_one_short_line_of_text(script):
    script.play((422, "too\x00\x1b[2J\nsmall\u202e ".encode() + b"\xff " + b"no " * 5000, {}))
    with pytest.raises(NoAnswerError, match=r'422 Unprocessable \w+: "too \[2J small') as error:
        script.ask()
    assert str(error.value).isprintable()
    assert len(str(error.value)) < 400


def test_an_exchange_holds_the_reply_its_digest_and_the_server(script):
    reply = json.dumps({"label": "River", "others": ["Forest"] * 1000}).encode()
    script.play((200, reply, {}))
    script.ask()
    exchange = script.sent[0].exchange
    assert exchange.reply == reply[:MAX_REPLY_BYTES]
    assert exchange.reply_sha256 == hashlib.sha256(reply).hexdigest()
    assert exchange.request_sha256 == hashlib.sha256(script.api.seen[0].body).hexdigest()
    assert exchange.server.address == httpx.URL(script.api.url).netloc.decode()


def test_an_echoed_request_shows_no_credential_and_no_image(script):
    secrets = ["hunter2", "key/of+url==", "in-the-body-123", "named-secret", "cookie-value"]
    basic = base64.b64encode(b"me:hunter2").decode()

    def echo(seen):
        said = [seen.path, *seen.headers.values(), seen.body.decode(), *secrets]
        return 401, json.dumps(said).replace("/", r"\/").encode(), {}

    script.play(
        echo,
        path="?api_key=key%2Fof%2Burl%3D%3D",
        headers={"Authorization": f"Basic {basic}", "Cookie": "id=cookie-value"},
        body={"auth": {"pin": "in-the-body-123"}, "k": "named-secret"},
    )
    with pytest.raises(NoAnswerError, match="refuses the key") as error:
        script.ask()
    reply = script.sent[0].exchange.reply.decode()
    image = json.loads(script.api.seen[0].body)["image"]
    for text in [*secrets, basic.rstrip("="), "of+url", "of%2Burl", image[:20], image[-20:]]:
        assert text not in reply + str(error.value)
    assert reply.endswith('"]')


def test_the_next_request_is_prepared_while_the_api_works(script):
    prepared = threading.Event()
    script.play(lambda _: "River" if prepared.wait(10) else "too late")
    adapter = asking.adapter_for(script.sender)
    talk = partial(adapter.ask, adapter.request(PIXELS, None))
    assert script.sender.ask(talk, Asked("plain", Query("clean", 0)), prepared.set) == "River"


ECHOES = {
    "base64": base64.b64encode,
    "URL-safe base64": base64.urlsafe_b64encode,
    "base64 in lines": base64.encodebytes,
    "base64 in a URL": lambda image: quote(base64.b64encode(image), safe="").encode(),
    "base32": base64.b32encode,
    "hexadecimal": lambda image: image.hex(" ").encode(),
    "bytes": lambda image: image,
    "Python's bytes": lambda image: repr(image).encode(),
    "Latin-1 in JSON": lambda image: json.dumps(image.decode("latin-1")).encode(),
    "raw pixels": lambda _: PIXELS.tobytes(),
    "pixels in JSON": lambda _: json.dumps((PIXELS / 255).tolist(), indent=1).encode(),
}


@pytest.mark.parametrize("form", ECHOES)
def test_an_echoed_image_is_not_kept_in_any_encoding(script, form):
    script.play(lambda seen: (422, b"cannot read " + ECHOES[form](seen.body), {}))
    with pytest.raises(NoAnswerError, match="cannot read"):
        script.ask()
    assert len(script.sent[0].exchange.reply) < 120


@pytest.mark.parametrize(
    ("refusal", "requests"),
    [
        ((400, {}, {"x-amzn-ErrorType": "ThrottlingException:http://internal/"}), 7),
        ((424, {"OriginalStatusCode": 429}, {}), 7),
        ((424, {"OriginalStatusCode": 500}, {}), 4),
        ((424, {"OriginalStatusCode": 0}, {}), 4),
        ((424, {"OriginalStatusCode": 415}, {}), 1),
        ((400, {}, {"x-amzn-ErrorType": "ValidationError"}), 1),
    ],
)
def test_sagemakers_passing_errors_are_tried_again(script, refusal, requests):
    script.play(*[refusal] * 6, "River")
    with suppress(NoAnswerError):
        assert script.ask() == "River"
    assert script.requests == requests


@pytest.mark.parametrize("header", ["model-of-land", "Highway-2", "SeaLakeShore"])
def test_a_header_that_occurs_in_labels_costs_no_answer(script, header):
    copy = Model(CLAIM, SIGNS)
    labels = ["model-of-land/0", "Highway-2", "SeaLakeShore model-of-land"]
    script.play(lambda seen: labels[copy.index(seen.image)], headers={"X-Model": header})
    assert (script.audit().matches, script.dropped) == (56, [])
    assert header not in str([(sent.label, sent.exchange.reply) for sent in script.sent])


def test_a_class_of_the_claim_is_no_secret(script):
    script.play("Residential", headers={"X-Candidates": "Residential Industrial"})
    assert script.ask().startswith("REDACTED-")
    script.sender.expect(["residential"])
    assert script.ask() == "Residential"


def test_each_try_is_signed_afresh_and_no_key_is_kept(script, monkeypatch):
    clock = "botocore.auth.get_current_datetime"
    monkeypatch.setattr(clock, lambda: datetime.fromtimestamp(script.now, UTC))
    keys = {"aws_access_key_id": "AKIDEXAMPLE", "aws_secret_access_key": "secret"}
    refusal = lambda seen: (503, dict(seen.headers), {"Retry-After": "400"})  # noqa: E731
    script.play(refusal, "River", aws_session_token="session/1", aws_region="eu-west-1", **keys)
    script.ask()
    dates = [seen.headers.get_all("x-amz-date") for seen in script.api.seen]
    assert dates == [["20270115T080000Z"], ["20270115T080640Z"]]
    said = script.sent[0].exchange.reply + script.waits[0].reason.encode()
    assert (b"Credential=REDACTED" in said, b"AKID" in said, b"session/1" in said) == (1, 0, 0)


def prediction(script, status, url=None, **fields):
    return lambda _: {"status": status, "urls": {"get": url or f"{script.api.url}/p1"}, **fields}


def test_a_prediction_is_polled_and_never_submitted_twice(script):
    waiting, done = prediction(script, "processing"), prediction(script, "succeeded", output="cat")
    replies = [prediction(script, "starting"), waiting, (429, {}, {}), (502, {}, {}), waiting, done]
    script.play(*replies, protocol="replicate", headers={"X-Key": "k"}, body={"version": "5c7d"})
    assert (script.ask(), script.requests) == ("cat", 1)
    assert [seen.path for seen in script.api.seen] == [""] + ["/p1"] * 5
    assert {seen.headers["x-key"] for seen in script.api.seen} == {"k"}
    sent = json.loads(script.api.seen[0].body)
    assert (sent["version"], sent["input"]["image"][:22]) == ("5c7d", "data:image/png;base64,")
    assert "poll" in {wait.kind for wait in script.waits}
    assert not any(wait.can_leave for wait in script.waits)


@pytest.mark.parametrize(
    ("status", "cause"), [("failed", r"failed.*out of memory"), ("starting", "no result in 10")]
)
def test_a_prediction_that_fails_or_never_ends_is_explained(script, status, cause):
    script.play(prediction(script, status, error="out of memory"), protocol="replicate")
    with pytest.raises(NoAnswerError, match=cause):
        script.ask()


def test_a_poll_stays_on_the_audited_origin(script):
    with Suspects() as others:
        other, here = others.add(lambda _: {}), f"127.0.0.1:{script.suspects.server_port}"
        for url in (
            other.url,
            other.url[5:],
            f"https://{here}/",
            f"http://me@{here}/",
            7,
            "http://[",
        ):
            script.play(prediction(script, "starting", url), protocol="replicate")
            with pytest.raises(NoAnswerError, match=r"another host|no URL"):
                script.ask()
            assert (len(script.api.seen), other.seen) == (1, [])


def test_a_gradio_event_cannot_name_another_path(script):
    script.play({"event_id": "../../admin"}, path="/gradio_api/call/predict", protocol="gradio")
    with pytest.raises(NoAnswerError, match="no id"):
        script.ask()
    assert len(script.api.seen) == 1
