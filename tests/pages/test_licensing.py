"""The developer's page of a prompt, and the verifier's form."""

import pytest
from playwright.sync_api import expect

from tests.claiming import make_claim
from tests.pages.browsing import press, review, sign_in
from tests.servers import ROOT, Server
from wvprompt.client.developer import DeveloperClient

RELEASED = ROOT / "tests/fixtures/v1"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("licensing")
    with Server("developer", home, allow_outgoing="127.0.0.1/32") as server:
        yield server


def test_a_prompt_is_licensed_downloaded_and_deleted(page, server, verifier):
    developer = DeveloperClient(server.url, server.key)
    developer.connect("verifier", verifier.url, verifier.new_key("seller", "developer"))
    sign_in(page, server.url, server.key)
    page.goto(f"{server.url}/ui/prompts/{developer.add_prompt(RELEASED / 'digits.safetensors').id}")
    expect(page.get_by_role("heading", name="Give it a licence code")).to_be_visible()

    prompt = developer.add_prompt(RELEASED / "digits.bundle").id
    developer.license(prompt, "Acme Ltd")
    page.goto(f"{server.url}/ui/prompts/{prompt}")
    form = page.get_by_role("form", name="Issue a licence")
    form.get_by_label("Licensee", exact=True).fill("ACME LTD")
    form.get_by_label("Where it may be served").fill("https://a.example/x, https://b.example/y")
    press(form, "Issue the licence")
    expect(form.get_by_role("alert")).to_contain_text('"Acme Ltd" already has a licence')
    form.get_by_label("Someone else").check()
    press(form, "Issue the licence")
    expect(page.locator("td code")).to_have_text(["https://a.example/x", "https://b.example/y"])
    review(page, "digits")
    with page.expect_download() as started:
        page.get_by_role("button", name="Download the copy for ACME LTD", exact=True).click()
    assert started.value.suggested_filename == "digits-ACME-LTD-2.safetensors"

    asked = []
    page.on("dialog", lambda dialog: (asked.append(dialog.message), dialog.accept()))
    press(page, "Delete prompt")
    expect(page.get_by_role("heading", name="Prompts", exact=True)).to_be_visible()
    assert "not even for its 2 licences" in asked[0]
    assert prompt not in {item.id for item in developer.prompts()}


def test_the_audit_form_takes_the_secret_parts(page, verifier, owner, suspects):
    owner.register(make_claim(bits=2, seed=300))
    url = suspects.add(lambda _: (401, {}, {})).url
    sign_in(page, verifier.url, verifier.key)
    page.get_by_label("URL").fill(f"{url}/north-shop?k=9f8e7d6c5b4a3921")
    page.get_by_text("Secrets in the address").click()
    page.get_by_label("Secret parts").fill("k")
    press(page, "Start the audit")
    expect(page.get_by_text(f"{url}/north-shop?k=REDACTED").first).to_be_visible()
    assert "9f8e7d6c" not in page.content()
