import math
import re
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from tests.claiming import NAMES, Model, innocent, make_claim
from tests.pages.browsing import MARKUP, follow, press, review, sign_in
from wvprompt.audit.suspect import Suspect
from wvprompt_verifier.pages.report import Chance

CLAIM = make_claim(NAMES[:3], bits=40)


@pytest.fixture(scope="module")
def claim_id(owner):
    return owner.register(CLAIM).id


@pytest.fixture(scope="module")
def copy(owner, claim_id):
    return Model(CLAIM, owner.license(claim_id, "Northwind").signs)


@pytest.fixture
def report(page, verifier, owner):
    def report_(claim_id, api):
        audit = owner.verify(claim_id, Suspect(url=api.url), rate=1000)
        sign_in(page, f"{verifier.url}/ui/audits/{audit.id}", verifier.key)
        return page.locator(".verdict")

    return report_


def test_an_audit_is_started_by_keyboard_watched_and_printed(page, verifier, suspects, copy):
    go_on = threading.Event()

    def answer(seen):
        if len(api.seen) > 20:
            go_on.wait()
        return copy.label(seen.image)

    api = suspects.add(answer)
    sign_in(page, verifier.url, verifier.key)
    review(page, "Audit an API")
    # Skip to the content, pass the claim, and choose a JSON API whose whole reply is its label.
    for keys, text in [
        ("Tab Enter Tab Tab", api.url),
        ("Tab", "X-Key: their-secret"),
        ("Tab", "Any"),
        ("Tab Enter Tab Tab Tab", ".\n"),
    ]:
        for key in keys.split():
            page.keyboard.press(key)
        page.keyboard.type(text)
    try:
        expect(page.locator(".stats")).to_contain_text("Queries sent21")
        review(page, "Asking the suspect")
    finally:
        go_on.set()
    review(page, "derive from the copy licensed to “Northwind”")
    assert api.seen[0].headers["X-Key"] == "their-secret"
    assert "their-secret" not in page.content()
    expect(page.locator(".verdict")).to_contain_text("1 in 100 million")
    expect(page.locator(".verdict")).to_contain_text("40 of 40")

    page.emulate_media(media="print")
    expect(page.get_by_role("navigation")).to_be_hidden()
    expect(page.get_by_role("button")).to_have_count(0)
    expect(page.get_by_role("img", name="This API matched 40 of 40 probes")).to_be_visible()
    assert len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) <= 2


def test_an_innocent_api_is_tied_to_no_licensee(page, report, suspects, claim_id, copy):
    verdict = report(claim_id, suspects.serving(innocent(CLAIM)))
    review(page, "No evidence that this API serves a copy")
    expect(verdict).to_contain_text("Best match with any licence")
    assert "Northwind" not in page.content()


def test_a_suspects_label_stays_text(page, report, suspects, claim_id, copy):
    report(claim_id, suspects.add(lambda _: {"label": MARKUP}))
    review(page, "This audit cannot decide")
    follow(page, "Queries and answers")
    review(page, "Queries and answers")
    expect(page.get_by_role("cell", name=MARKUP, exact=True)).to_have_count(100)
    follow(page, "Next page")
    expect(page.get_by_role("link", name="Back to the start")).to_be_visible()


def test_a_suspect_that_never_answers_gets_no_figures(page, report, suspects, claim_id, copy):
    verdict = report(claim_id, suspects.add(lambda _: (401, MARKUP.encode(), {})))
    review(page, "This audit cannot decide")
    expect(verdict).to_contain_text("401")
    expect(page.locator(".stats, figure")).to_have_count(0)


def test_a_refused_form_names_the_cause_and_keeps_its_text(page, verifier, suspects, claim_id):
    api = suspects.add(lambda _: {})
    sign_in(page, verifier.url, verifier.key)
    page.get_by_label("URL").fill(api.url)
    for headers, cause in (("their-key", "Name: value"), ("Host: other", "Host is refused")):
        page.get_by_label("Headers").fill(headers)
        press(page, "Start the audit")
        expect(page.get_by_role("alert")).to_contain_text(cause)
    expect(page.get_by_label("URL")).to_have_value(api.url)
    assert api.seen == []


@given(st.floats(-300, 0) | st.floats(-16, 0))
def test_plain_words_never_make_a_chance_sound_smaller(exponent):
    chance = Chance(10**exponent)
    words = {"a": 1, "million": 1e6, "billion": 1e9, "trillion": 1e12}
    parts = (chance.odds or f"1e{chance.zeros}").replace(",", "").split()
    one_in = math.prod(words.get(part) or float(part) for part in parts)
    for said in (1 / one_in, 0.5**chance.tosses):
        assert said >= chance.p_value or math.isclose(said, chance.p_value)
        assert said <= chance.p_value * 10.01
