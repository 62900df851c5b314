"""The manual's links resolve, and its lists match the code."""

import re
import runpy
from importlib import import_module

import pytest

from tests.servers import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    """The anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_resolves(page):
    links = re.findall(r"\]\((?!https?://)([^)]+)\)", prose(page))
    assert [link for link in links if not resolves(page, link)] == []


@pytest.mark.parametrize("service", ["provider", "developer", "verifier"])
def test_operations_names_every_setting(service):
    text = (ROOT / "docs/operations.md").read_text()
    named = set(re.findall(r"`(?:WVPROMPT_)?([A-Z_]+)`", text))
    settings = import_module(f"wvprompt_{service}.settings").Settings
    assert {name.upper() for name in settings.model_fields} - named == set()


@pytest.mark.slow
def test_the_reference_is_current():
    script = runpy.run_path(ROOT / "docs/make_reference.py")
    assert script["PAGE"].read_text() == script["page"](), "Run `make reference`."
