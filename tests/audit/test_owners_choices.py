"""Nothing that an owner chooses after a draw may lower an image-only API's p-value.

The API is a function behind httpx's mock transport, so that many whole audits take a second.
"""

import io
import json
import time
import zlib
from functools import cache
from urllib.parse import urlencode

import httpx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.claiming import Model, make_claim, seeded_signs
from wvprompt.audit import asking
from wvprompt.audit.journal import Journal
from wvprompt.audit.masking import Mask
from wvprompt.audit.protocols import ADAPTERS
from wvprompt.audit.protocols.base import NoAnswerError
from wvprompt.audit.rounds import Rounds
from wvprompt.audit.sender import Sender
from wvprompt.audit.suspect import Suspect
from wvprompt.claims.plan import Plan
from wvprompt.evidence.correspondence import Correspondence

URL = "http://suspect.test/classify"
# Class names that masking once produced, and labels that differ from them or each other subtly.
CLASSES = ["REDACTED-1", "REDACTED-2", "Residential", "REDACTED"]
LABELS = [
    "tabby-cat-01",
    "Tabby-Cat-01",
    "residential",
    "tiger-cat-02",
    " \uff54iger-cat-02",
    "dogs",
]
CLAIM = make_claim(CLASSES, bits=48, per_class=3, trigger=None, licence_cap=1)
SIGNS = seeded_signs(48, 1)
COPY = Model(CLAIM, SIGNS)
_SPELLINGS = [LABELS[:2], LABELS[3:5], ["residential", "Residential"], ["dogs", "dogs"]]


@cache
def ranking(png):
    """A faded copy, whose p-value lies well between 0 and 1, so that any change would show."""
    checksum = zlib.crc32(png)
    best = COPY.index(Image.open(io.BytesIO(png))) + (checksum % 9 == 0)
    return [_SPELLINGS[(best + rank) % 4][checksum // 9 % 2] for rank in range(4)]


def audit(*, m=100, budget=10_000, **fields):
    def answer(request):
        if len(png := request.read()) > 4_000:  # Only the first two views have such small images.
            return httpx.Response(200, json=["dogs"] * 4)
        return httpx.Response(200, json=ranking(png))

    plan, journal = Plan(CLAIM, m, 0), Journal(min(budget, len(Plan(CLAIM, m, 0).queries)))
    suspect = Suspect(**{"url": URL, "protocol": "json"} | fields)
    with httpx.Client(transport=httpx.MockTransport(answer)) as http:
        sender = Sender(http, suspect, journal, rate=1e9, deadline=time.time() + 600)
        list(asking.ask(rounds := Rounds(plan, {"victim": SIGNS}), sender))
    return rounds.outcome(journal.requests).p_value, journal


words = st.lists(st.sampled_from([*LABELS[:4], *CLASSES, "dogs", "tabby-cat", "-cat-01"]))
texts = words.map(" ".join)


@st.composite
def requests(draw):
    names = st.sampled_from(["Authorization", "X-Api-Key", "Cookie", "X-Note", "Accept"])
    parameters = draw(st.dictionaries(st.sampled_from(["api_key", "k", "note"]), texts))
    parameters = {name: text for name, text in parameters.items() if text}
    return {
        "url": f"{URL}?{urlencode(parameters)}",
        "headers": draw(st.dictionaries(names, texts)),
        "secret_parts": draw(st.sampled_from([None, [], list(parameters)])),
        "m": draw(st.integers(1, 100)),
    }


@pytest.fixture(scope="module")
def plain():
    p_value, _ = audit()
    assert 1e-9 < p_value < 1e-2
    return p_value


@settings(derandomize=True, deadline=None, max_examples=25)
@given(requests())
def test_headers_and_urls_leave_the_p_value_as_it_is(plain, request_):
    assert audit(**request_)[0] == plain


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    requests(),
    st.sampled_from([None, "", "[0]", "[1]", "[3]"]),
    st.sampled_from([None, "scores", "ranking", "logit"]),
    st.integers(30, 100),
)
def test_options_never_make_the_p_value_smaller(plain, request_, label, reading, budget):
    assert audit(**request_, label=label, reading=reading, budget=budget)[0] >= plain


def test_a_secret_label_is_scored_but_never_stored(plain):
    p_value, journal = audit(headers={"Authorization": "Bearer tabby-cat-01 tiger-cat-02"})
    assert p_value == plain
    stored = str([(sent.label, sent.exchange.reply) for sent in journal.sent]).lower()
    assert "tabby" not in stored and "tiger" not in stored


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    st.sampled_from([CLASSES, ["Tabby-Cat-01", "TABBY-CAT-01", "dogs", "x"]]),
    st.lists(st.tuples(st.integers(0, 3), st.sampled_from([*LABELS, *CLASSES])), min_size=4),
    texts,
    texts,
)
def test_masked_labels_stand_for_the_same_classes(classes, clean, header, field):
    fields = {"headers": {"X-Api-Key": header}, "body": {"token": field}, "protocol": "json"}
    masked = Mask(Suspect(url=URL, **fields), b"key", classes).label
    true = Correspondence(classes, clean)
    stored = Correspondence(classes, [(index, masked(label)) for index, label in clean])
    for label in [*LABELS, *classes]:
        assert stored.class_of(masked(label)) == true.class_of(label)


def adapter(**options):
    return ADAPTERS["json"](Suspect(url=URL, protocol="json", **options), {})


def paths_in(value, path=""):
    if isinstance(value, dict | list):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from paths_in(inner, f"{path}.{step}".lstrip("."))
    else:
        yield path


@settings(derandomize=True, deadline=None, max_examples=50)
@given(
    st.recursive(
        st.just(["cat", "dog"]),
        lambda inner: (
            st.lists(inner, min_size=1, max_size=3)
            | st.dictionaries(st.sampled_from("abc"), inner, min_size=1)
        ),
        max_leaves=8,
    )
)
def test_all_the_paths_into_a_reply_share_one_try(reply):
    readers = [adapter(label=path) for path in paths_in(reply)]
    assert {reader.label(reply) for reader in readers} == {"cat", "dog"}
    assert sum(1 / reader.choices for reader in readers) == pytest.approx(1)


def test_a_path_into_an_echoed_tensor_is_refused():
    echoed = json.dumps(np.zeros((32, 32, 3), int).tolist())
    with pytest.raises(NoAnswerError, match="one of over 4,096 values"):
        adapter(label="[5][7][1]").label(echoed)


@pytest.mark.parametrize(
    ("shape", "choices"),
    [(None, 1), ([-1, -1, 3], 1), ([224, 224, 3], 16), ([3, 37, 37], 1024), ([31, 37, 3], 2**20)],
)
def test_a_size_that_the_owner_picks_is_paid_for(shape, choices):
    assert adapter(encoding="tensor", shape=shape).choices == choices


def test_the_choices_reach_the_p_value(plain):
    assert audit(label="[0]", reading="ranking")[0] == pytest.approx(2 * 4 * plain)
