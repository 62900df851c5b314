"""Work is held at a gate, so these assert who is served first, and never how long it takes."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from queue import SimpleQueue

import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.testclient import TestClient

from tests.factories import random_prompt
from tests.servers import wait_until
from wvprompt.errors import UnavailableError
from wvprompt.prompting.prompt import Prompt
from wvprompt.schemas.common import KeyRequest
from wvprompt.server.store.keys import create_key
from wvprompt_provider import classifier
from wvprompt_provider.app import create_app
from wvprompt_provider.batching import FEW, Batcher
from wvprompt_provider.budgets import Allowance, PixelBudget
from wvprompt_provider.settings import Settings

PATIENCE = 120  # It only keeps a broken test from hanging.


class Gated:
    """A batcher whose passes end when the test says so. A query's label is its account."""

    def __init__(self, passes):
        self._started = SimpleQueue()
        self.batcher = Batcher(self._forward, passes)
        self._open, self._gates = False, []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._open = True
        for gate in self._gates:
            gate.set()

    def submit(self, account, prompt, count=1):
        return self.batcher.submit(account, [(prompt, account)] * count)

    def next_pass(self):
        """Its accounts, a letter for each image, and the function that ends it."""
        return self._started.get(timeout=PATIENCE)

    def _forward(self, queries, alone):
        labels, gate = [account for _, account in queries], threading.Event()
        self._gates.append(gate)
        self._started.put(("".join(labels), gate.set))
        assert self._open or gate.wait(PATIENCE)
        return labels


@pytest.fixture(scope="module")
def prompts():
    """Two kinds, in batches of 64 and of 7."""
    return [Prompt(random_prompt(canvas=canvas)) for canvas in (32, 224)]


def test_a_lone_image_overtakes_a_large_request_which_keeps_its_full_batches(prompts):
    with Gated(passes=2) as batcher:
        large = batcher.submit("a", prompts[0], 256)
        assert [batcher.next_pass()[0] for _ in range(2)] == ["a" * 64] * 2
        batcher.submit("a", prompts[0])
        for account, count in (("b", 1), ("c", FEW), ("b", 1)):
            few = batcher.submit(account, prompts[0], count)
            accounts, end = batcher.next_pass()
            end()
            assert accounts == "".join(label.result(PATIENCE) for label in few) == account * count
        assert not any(label.done() for label in large)


def test_large_requests_take_turns_and_leave_the_express_pass_free(prompts):
    with Gated(passes=1) as batcher:
        batcher.submit("a", prompts[1], 256)
        _, end = batcher.next_pass()
        batcher.submit("b", prompts[0], 256)
        batcher.submit("c", prompts[1], 256)
        served = []
        for _ in range(4):
            end()
            accounts, end = batcher.next_pass()
            served.append(accounts)
        assert served == ["acacaca", "b" * 64] * 2
        batcher.submit("d", prompts[0])
        assert batcher.next_pass()[0] == "d"


def test_a_stream_of_lone_images_does_not_stop_a_large_request(prompts):
    with Gated(passes=1) as batcher:
        batcher.submit("a", prompts[1], 14)
        _, end = batcher.next_pass()
        batcher.submit("b", prompts[1])
        assert batcher.next_pass()[0] == "b"
        batcher.submit("c", prompts[1])
        end()
        assert batcher.next_pass()[0] == "acaaaaa"


def test_an_account_that_joins_others_passes_still_gets_its_oldest_image_through(prompts):
    with Gated(passes=1) as batcher:
        batcher.submit("a", prompts[1], 256)
        _, end = batcher.next_pass()
        [oldest] = batcher.batcher.submit("b", [(prompts[0], "B")] + [(prompts[1], "b")] * 99)[:1]
        for expected in ("abababa", "B"):
            end()
            accounts, end = batcher.next_pass()
            assert accounts == expected
        end()
        assert oldest.result(PATIENCE) == "B"


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.booleans(), st.integers(1, 20)), max_size=12))
def test_every_image_gets_its_own_label_in_a_pass_of_its_kind(prompts, requests):
    def forward(queries, alone):
        assert len({prompt for prompt, _ in queries}) == 1
        return [name for _, name in queries]

    batcher, asked = Batcher(forward, passes=2), {}
    for number, (account, kind, count) in enumerate(requests):
        names = [f"{number} {place}" for place in range(count)]
        labels = batcher.submit(account, [(prompts[kind], name) for name in names])
        asked |= zip(names[:-1], labels[:-1], strict=True)
        labels[-1].cancel()
    assert all(label.result(PATIENCE) == name for name, label in asked.items())


def test_a_spent_allowance_refuses_only_those_who_hold_their_share():
    allowance = Allowance(100)
    with allowance.holding("a", 99), allowance.holding("a", 50), allowance.holding("b", 49):
        with pytest.raises(UnavailableError):
            allowance.check("a")
        with allowance.holding("b", 1), pytest.raises(UnavailableError):
            allowance.check("b")
        allowance.check("c")
    assert allowance.used == 0
    allowance.check("a")


@given(st.lists(st.sampled_from("abcdef"), max_size=200))
def test_accounts_together_hold_no_more_than_the_sum_of_their_shares(takers):
    allowance, seen = Allowance(60), set()
    with ExitStack() as held:
        for account in takers:
            try:
                for _ in range(10):
                    held.enter_context(allowance.holding(account, 1))
            except UnavailableError:
                assert account in seen or allowance.used > 60
            seen.add(account)
        assert allowance.used <= sum(60 // (place + 1) for place in range(len(seen)))


def test_accounts_take_turns_for_pixels_and_a_small_image_waits_for_none():
    budget, order = PixelBudget(6400), []

    def decode(account, pixels):
        with budget.holding(account, pixels):
            order.append(account)

    with ThreadPoolExecutor(5) as pool, budget.holding("a", 10_000):
        for account in "aaab":
            pool.submit(decode, account, 10_000)
            wait_until(lambda account=account: account in budget.line)
        pool.submit(decode, "c", 100).result(PATIENCE)
    assert "".join(order) == "cabaa"


@pytest.mark.parametrize("stage", ["decoding", "labelling"])
def test_another_account_is_answered_during_a_request_of_256_images(
    stage, tmp_path, pictures, monkeypatch
):
    app = create_app(Settings(home=tmp_path, runtime="torch"))
    reached, gate = threading.Event(), threading.Event()

    def gated(function, is_large):
        def call(*arguments, **options):
            if is_large(*arguments):
                reached.set()
                assert gate.wait(PATIENCE)
            return function(*arguments, **options)

        return call

    if stage == "decoding":
        count = gated(classifier.images.pixel_count, lambda file: file == pictures[0])
        monkeypatch.setattr(classifier.images, "pixel_count", count)
    else:
        label = gated(classifier.label_batch, lambda _, queries, alone: len(queries) > 1)
        monkeypatch.setattr(classifier, "label_batch", label)

    def ask(account, path="/classify?task=pets", **body):
        key = create_key(app.state.context.db, KeyRequest(account=account, roles=["developer"]))
        return http.post(path, headers={"Authorization": f"Bearer {key.key}"}, **body)

    with TestClient(app) as http, ThreadPoolExecutor(1) as pool, ExitStack() as ending:
        ending.callback(gate.set)
        ask("large", "/prompts?task=pets", content=random_prompt().to_bytes())
        large = pool.submit(ask, "large", files=[("files", pictures[0])] * 256)
        assert reached.wait(PATIENCE)
        assert ask("other", content=pictures[1]).json()["label"] in ("cat", "dog")
        assert ask("large", content=pictures[1]).status_code == 503
        assert not large.done()
        gate.set()
        assert len(large.result().json()["labels"]) == 256
