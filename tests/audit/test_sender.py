"""The server is real and the clock is not, so that waits are exact and take no time."""

from email.utils import formatdate
from itertools import pairwise

import httpx
import pytest

from tests.suspects import Suspects
from wvprompt.audit import sender
from wvprompt.audit.protocols.base import NoAnswerError
from wvprompt.audit.suspect import Suspect

START = 1_800_000_000


class Script:
    def __init__(self, suspects, http):
        self.suspects, self.http = suspects, http
        self.now, self.sent, self.holds = START, [], []

    def time(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    def play(self, *replies, rate=1000, deadline=3600, **options):
        remaining = iter(replies)
        self.api = self.suspects.add(lambda _: next(remaining, replies[-1]))
        self.sender = sender.Sender(
            self.http,
            Suspect(url=self.api.url, headers={"content-type": "text/plain", "User-Agent": "mine"}),
            spend=lambda: self.sent.append(self.now - START),
            hold=self.holds.append,
            rate=rate,
            deadline=START + deadline,
            **options,
        )

    def ask(self):
        request = httpx.Request("POST", self.api.url, headers={"Content-Type": "image/png"})
        return self.sender.ask(request, str)


@pytest.fixture(scope="module")
def connection():
    with Suspects() as suspects, httpx.Client() as http:
        yield suspects, http


@pytest.fixture
def script(connection, monkeypatch):
    monkeypatch.setattr(sender, "time", script := Script(*connection))
    return script


def test_the_rate_and_the_deadline_hold(script):
    script.play("River", rate=0.5, deadline=5)
    assert [script.ask() for _ in range(3)] == ["River"] * 3
    with pytest.raises(sender.StopError, match="deadline"):
        script.ask()
    assert script.sent == [0, 2, 4]
    headers = script.api.seen[0].headers
    assert (headers.get_all("content-type"), headers["user-agent"]) == (["image/png"], "mine")


@pytest.mark.parametrize("retry_after", ["90", formatdate(START + 90, usegmt=True)])
@pytest.mark.parametrize("status", [429, 503])
def test_retry_after_is_honoured_and_written_down(script, status, retry_after):
    script.play((status, {}, {"Retry-After": retry_after}), "River")
    assert (script.ask(), script.sent, script.holds) == ("River", [0, 90], [START + 90])


def test_a_restart_keeps_the_wait(script):
    script.play("River", not_before=START + 40)
    assert (script.ask(), script.sent) == ("River", [40])


def test_passing_failures_are_retried_with_growing_waits(script):
    script.play(None, (502, {}, {}), (429, {}, {"Retry-After": "soon"}), "River")
    assert script.ask() == "River"
    waits = [later - earlier for earlier, later in pairwise(script.sent)]
    assert waits == pytest.approx([0.05, 0.1, 0.2], abs=1e-4)


@pytest.mark.parametrize(("status", "tries"), [(400, 1), (403, 1), (500, 4)])
def test_one_refused_image_does_not_end_the_audit(script, status, tries):
    script.play(*[(status, {}, {})] * tries, "River")
    with pytest.raises(NoAnswerError, match=str(status)):
        script.ask()
    assert (script.ask(), len(script.sent)) == ("River", tries + 1)


def test_an_api_that_worked_is_waited_for_longer_than_a_minute(script):
    script.play("River", (503, {}, {}))
    script.ask()
    with pytest.raises(sender.StopError, match="503"):
        for _ in range(100):
            with pytest.raises(NoAnswerError):
                script.ask()
    assert 60 < script.sent[-1] < 120
