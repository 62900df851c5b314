"""What the page tests share."""

import base64

from playwright.sync_api import expect

# It would end an attribute, add an element and run a script, wherever it was not escaped.
MARKUP = "\"'><img src=x class=injected onerror=alert(1)>&amp;"

_UNNAMED = """[...document.querySelectorAll("input:not([type=hidden]), select, textarea")]
    .filter((control) => !control.labels.length).map((control) => control.name)"""
_FILES = """(files) => {
    const transfer = new DataTransfer();
    for (const [name, data] of files) {
        transfer.items.add(new File([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))], name));
    }
    return transfer;
}"""


def review(page, heading):
    """Waits for the page with this heading, and checks what must hold for every page."""
    expect(page.get_by_role("heading", level=1)).to_contain_text(heading)
    page.wait_for_load_state()
    assert page.locator(".injected").count() == 0
    assert page.evaluate(_UNNAMED) == []
    laptop = page.viewport_size
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.set_viewport_size(laptop)


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def follow(scope, name):
    scope.get_by_role("link", name=name, exact=True).click()


def drop(target, files):
    """Drops files, given as a dict from names to bytes, on an element."""
    listed = [[name, base64.b64encode(data).decode()] for name, data in files.items()]
    target.dispatch_event("drop", {"dataTransfer": target.page.evaluate_handle(_FILES, listed)})


def download(page, control):
    with page.expect_download() as started:
        control.click()
    return started.value.path().read_bytes()


def sign_in(page, url, key):
    page.goto(url)
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Sign in")).to_be_hidden()
