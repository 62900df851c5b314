"""The developer's page of a prompt, and the verifier's form."""

import io
import threading
import zipfile

import pytest
from playwright.sync_api import expect

from tests.archives import write_folder
from tests.claiming import make_claim
from tests.developer.tiny import digit_files
from tests.pages.browsing import MARKUP, download, follow, press, review, sign_in
from tests.servers import ROOT, Server
from wvprompt.client.developer import DeveloperClient
from wvprompt.formats.recipe import make_recipe
from wvprompt_developer.jobs import job_view
from wvprompt_developer.tables import JobRow

RELEASED = ROOT / "tests/fixtures/v1"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("licensing")
    with Server("developer", home, allow_outgoing="127.0.0.1/32", job_slots=0) as server:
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
    expect(page.get_by_role("status")).to_contain_text("The licence is issued")
    follow(page, "Jobs")
    page.go_back()
    review(page, "digits")
    expect(page.get_by_text("The licence is issued")).to_have_count(0)
    expect(page.locator("td code")).to_have_text(["https://a.example/x", "https://b.example/y"])
    review(page, "digits")
    with page.expect_download() as started:
        page.get_by_role("button", name="Download the copy for ACME LTD", exact=True).click()
    assert started.value.suggested_filename == "digits-ACME-LTD-2.safetensors"
    together = download(page, page.get_by_role("button", name="Download all copies"))
    with zipfile.ZipFile(io.BytesIO(together)) as copies:
        assert len(copies.namelist()) == 2
        assert copies.read(started.value.suggested_filename) == started.value.path().read_bytes()

    developer.license(prompt, "100% Cedar")
    page.get_by_label("Find a customer").fill("0% ced")
    press(page, "Find")
    expect(page.locator("#copies td a")).to_have_text(["100% Cedar"])

    form.get_by_label("Licensee", exact=True).fill("Acme Ltd")
    form.get_by_label("Last day").fill("22999-01-31")
    press(form, "Issue the licence")
    expect(form.get_by_role("alert")).to_contain_text("Check “Last day”: ")
    form.get_by_label("Last day").fill("2999-01-31")
    press(form, "Issue the licence")
    expect(form.get_by_role("alert")).to_contain_text("from never to 31 Jan 2999")
    press(form, "Go ahead")
    expect(page.get_by_role("status")).to_contain_text("no new one was issued")
    follow(page, "digits")

    asked = []
    page.on("dialog", lambda dialog: (asked.append(dialog.message), dialog.accept()))
    press(page, "Delete prompt")
    expect(page.get_by_role("heading", name="Prompts", exact=True)).to_be_visible()
    assert "not even for its 3 licences" in asked[0]
    assert prompt not in {item.id for item in developer.prompts()}
    follow(page.get_by_role("region", name="Deleted prompts"), "digits")
    review(page, "digits")
    follow(page, "Acme Ltd")
    press(page, "Revoke")
    expect(page.locator("h1 + .badge")).to_have_text("Revoked")


def test_a_prompt_is_renamed_and_no_dataset_is_chosen_for_its_attacks(page, server, tmp_path):
    developer = DeveloperClient(server.url, key := server.new_key("renamer", "developer"))
    prompt = developer.add_prompt(RELEASED / "digits.bundle")
    names = dict(zip(("zero", "one", "two"), prompt.classes, strict=False))
    files = {f"{names[p.split('/')[0]]}/{p.split('/')[1]}": d for p, d in digit_files(30).items()}
    developer.add_dataset(write_folder(tmp_path, files))
    sign_in(page, f"{server.url}/ui/prompts/{prompt.id}", key)
    page.get_by_label("Rename this prompt").fill(MARKUP)
    press(page, "Rename")
    review(page, MARKUP)
    form = page.get_by_role("form", name="Run attacks")
    expect(form.get_by_label("Dataset")).to_have_value("")
    page.goto(server.url + form.get_by_role("link").get_attribute("href"))
    review(page, "Attacks")
    expect(page.get_by_role("cell", name="refit-mapping", exact=True)).to_be_visible()


@pytest.fixture
def job(page, server, tmp_path):
    """One that the form started with nothing filled in. No worker takes it."""
    developer = DeveloperClient(server.url, key := server.new_key(tmp_path.name, "developer"))
    dataset = developer.add_dataset(write_folder(tmp_path, digit_files(30)))
    sign_in(page, server.url, key)
    page.goto(f"{server.url}/ui/datasets/{dataset.id}")
    press(page, "Start training")
    page.wait_for_url("**/ui/jobs/*")
    return next(developer.jobs())


def test_the_job_form_leaves_every_setting_to_the_recipe(job):
    assert job.recipe == make_recipe()
    assert job.recipe.adapt


def test_a_typed_rate_is_kept_unless_the_form_asks_to_adapt(page, server, job):
    for choice, adapts in (("", False), ("true", True)):
        page.goto(f"{server.url}/ui/datasets/{job.dataset}")
        page.get_by_text("Change the recipe's settings").click()
        page.get_by_label("Learning rate").fill("-1")
        press(page, "Start training")
        expect(page.get_by_role("alert")).to_contain_text("“Learning rate” should be greater than")
        page.get_by_label("Learning rate").fill("0.001")
        page.get_by_label("Adapt to the task").select_option(choice)
        press(page, "Start training")
        page.wait_for_url("**/ui/jobs/*")
        with server.context.db.read() as session:
            started = job_view(server.context, session.get_one(JobRow, page.url.split("/")[-1]))
        assert started.recipe == make_recipe(learning_rate=0.001, adapt=adapts)


def test_the_chart_says_who_was_named_and_opens_older_rows(page, server, job):
    old = {"attack": "a", "description": "An attack", "dacc": 0.9, "wsr": 0, "matches": 9}
    old |= {"p_value": 1e-9, "verdict": "copy", "from_nothing": 0.5, "matters": False}
    rows = [old, *(old | {"named": named} for named in ("guilty", "nobody", "innocent"))]
    rows.append(old | {"verdict": "inconclusive", "named": "nobody", "matters": True})
    with server.context.db.write() as session:
        session.get_one(JobRow, job.id).table = rows
    page.reload()
    review(page, job.name)
    expect(page.locator(".bars .badges")).to_have_text(
        [
            "Recognised",
            "Recognised Licensee named",
            "Recognised Nobody named",
            "Recognised Wrong licensee",
            "Escaped Nobody named",
        ]
    )
    summary = "recognised the prompt after 4 of 5 attacks, and named the licensee after 1."
    expect(page.get_by_text(summary)).to_be_visible()
    expect(page.get_by_text("named an innocent licensee")).to_be_visible()


def test_the_audit_form_takes_the_secret_parts(page, verifier, owner, suspects):
    owner.register(make_claim(bits=2, seed=300))
    go_on = threading.Event()

    def refuse(_):
        go_on.wait()  # The page reloads when the audit ends, and cannot be read meanwhile.
        return 401, {}, {}

    def check_that_the_key_is_hidden(heading):
        review(page, heading)
        expect(page.get_by_text(f"{url}/north-shop?k=REDACTED").first).to_be_visible()
        assert "9f8e7d6c" not in page.content()

    url = suspects.add(refuse).url
    sign_in(page, verifier.url, verifier.key)
    page.get_by_label("URL").fill(f"{url}/north-shop?k=9f8e7d6c5b4a3921")
    page.get_by_text("Secrets in the request").click()
    page.get_by_label("Secret parts").fill("k")
    press(page, "Start the audit")
    try:
        check_that_the_key_is_hidden("Asking the suspect")
    finally:
        go_on.set()
    check_that_the_key_is_hidden("This audit cannot decide")
