import httpx
import pytest
from playwright.sync_api import expect
from sqlalchemy import update

from tests.claiming import NAMES, make_claim
from tests.pages.browsing import follow, press, review, sign_in
from wvprompt.server.store.keys import find_caller, revoke_key
from wvprompt.server.store.tables import Token, now
from wvprompt.server.web.sessions import sign_in_link


@pytest.fixture
def visitor(verifier):
    """A signed-in browser on plain HTTP, which sends Origin and no Sec-Fetch-Site."""
    with httpx.Client(base_url=verifier.url, headers={"Origin": verifier.url}) as http:
        assert http.post("/ui/sign-in", data={"key": verifier.key}).status_code == 303
        yield http


def link_for(server):
    db = server.context.db
    return sign_in_link(db, server.url, find_caller(db, server.key).key_id)


def test_a_link_signs_in_once(page, verifier):
    link = link_for(verifier)
    for _ in range(2):  # The second time, the visitor is already in.
        page.goto(link)
        review(page, "Audit an API")
        assert page.url == f"{verifier.url}/"
    assert page.evaluate("document.cookie") == ""
    press(page, "Sign out")
    review(page, "Sign in")
    page.goto(link)
    expect(page.get_by_role("alert")).to_contain_text("has been used")


@pytest.mark.parametrize("by_link", [False, True])
def test_signing_in_again_ends_the_first_session(visitor, verifier, by_link):
    first = dict(visitor.cookies)
    if by_link:
        visitor.get(link_for(verifier))
    else:
        visitor.post("/ui/sign-in", data={"key": verifier.new_key("second", "auditor")})
    assert visitor.get("/ui/audits").status_code == 200
    assert httpx.get(f"{verifier.url}/ui/audits", cookies=first).status_code == 401


def test_a_revoked_key_ends_its_session_and_cannot_start_another(page, verifier):
    key = verifier.new_key("leaver", "auditor")
    sign_in(page, f"{verifier.url}/ui/audits", key)
    review(page, "Audits")
    revoke_key(verifier.context.db, find_caller(verifier.context.db, key).key_id)
    page.reload()
    page.get_by_label("API key").fill(key)
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("This key does not work here")


def test_pages_check_roles_and_say_what_is_missing(page, verifier):
    page.goto(verifier.url)
    page.get_by_label("API key").fill(verifier.new_key("customer", "client"))
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("role auditor or developer")
    page.goto(verifier.url)
    review(page, "This is not allowed")
    expect(page.get_by_role("alert")).to_contain_text("role auditor or developer")
    assert page.goto(f"{verifier.url}/ui/nothing").status == 404
    review(page, "There is nothing here")


def test_a_page_on_another_port_can_link_and_do_no_more(page, verifier, owner, suspects):
    claim_id = owner.register(make_claim(NAMES[:2], bits=8, seed=7)).id
    api, before = suspects.add(lambda _: {"label": "x"}), len(list(owner.audits()))
    html = f"""
        <form method=post action="{verifier.url}/ui/audits">
          <input name=claim value={claim_id}><input name=url value={api.url}><button>audit</button>
        </form>
        <form method=post action="{verifier.url}/ui/sign-out"><button>sign out</button></form>
        <form method=post action="{verifier.url}/ui/sign-in">
          <input name=key value={verifier.new_key("stranger", "auditor")}><button>sign in</button>
        </form>
        <a href="{link_for(verifier)}">sign-in link</a> <a href="{verifier.url}/ui/audits">list</a>
    """
    other = suspects.add(lambda _: (200, html.encode(), {"Content-Type": "text/html"})).url
    sign_in(page, verifier.url, verifier.key)
    for control in ("audit", "sign out", "sign in", "sign-in link"):
        page.goto(other)
        page.get_by_text(control, exact=True).click()
        expect(page.get_by_role("alert")).to_contain_text("came from another site")
    assert len(list(owner.audits())) == before
    page.goto(other)
    follow(page, "list")
    review(page, "Audits")
    expect(page.get_by_role("banner")).to_contain_text("owner")


@pytest.mark.parametrize(
    ("method", "headers"),
    [
        ("POST", {"Origin": "http://127.0.0.1:1"}),
        ("POST", {"Origin": "null"}),
        ("POST", {"Origin": ""}),
        ("POST", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}),
        ("GET", {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"}),
        ("GET", {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "empty"}),
    ],
)
def test_a_request_that_is_not_our_own_is_refused(visitor, method, headers):
    assert visitor.request(method, "/ui/audits", headers=headers).status_code == 403


def test_a_cookie_opens_pages_only_and_ends_on_the_server(verifier, visitor):
    reply = visitor.get("/ui/audits")
    assert reply.status_code == 200
    assert "frame-ancestors 'none'" in reply.headers["content-security-policy"]
    assert reply.headers["cache-control"] == "no-store"
    assert visitor.get("/audits").status_code == 401
    cookies = dict(visitor.cookies)
    visitor.post("/ui/sign-out")
    assert httpx.get(f"{verifier.url}/ui/audits", cookies=cookies).status_code == 401


def test_sessions_and_links_expire(verifier, visitor):
    link = link_for(verifier)
    with verifier.context.db.write() as session:
        session.execute(update(Token).values(expires_at=now()))
    assert visitor.get("/ui/audits").status_code == 401
    assert visitor.get(link).status_code == 401


@pytest.mark.parametrize("then", ["//other.example", "/\\other.example", "https://other.example"])
def test_signing_in_never_leads_to_another_site(verifier, visitor, then):
    reply = visitor.post("/ui/sign-in", data={"key": verifier.key, "then": then})
    assert reply.headers["location"] == "/"


def test_a_form_is_refused_past_the_body_limit_even_before_signing_in(verifier):
    form = {"data": {"key": "x" * 2**20}, "headers": {"Origin": verifier.url}}
    assert httpx.post(f"{verifier.url}/ui/sign-in", **form).status_code == 413
