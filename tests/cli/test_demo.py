"""The demo as people run it: a default prompt, really trained, through all three services."""

import pytest
from PIL import Image

from tests.cli.running import TINY, settings, wvprompt
from wvprompt.evidence import report
from wvprompt.formats.recipe import make_recipe
from wvprompt.schemas.verifier import Audit
from wvprompt_cli import story


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("signal.signal", lambda *_: None)
        yield tmp_path_factory.mktemp("demo")


@pytest.fixture(scope="module")
def first(home):
    return wvprompt("demo", "--home", home, "--json")


def test_the_licensee_is_named_behind_every_disguise_and_the_rival_is_cleared(first):
    audits = {task: Audit.model_validate(audit) for task, audit in first.json["audits"].items()}
    pirates = ["stolen", "new-head", "pruned", "fine-tuned", "retrained"]
    assert {task: (a.verdict, a.licensee, a.authorised) for task, a in audits.items()} == {
        "licensed": ("copy", story.HONEST, True),
        **dict.fromkeys(pirates, ("copy", story.LEAKED, False)),
        "independent": ("no_evidence", None, None),
    }
    assert (first.code, first.json["wrong"]) == (0, [])
    # What the paper says of the others depends on the number of the trigger's secret target.
    assert all(audit.paper.df >= 90 for audit in audits.values())
    assert audits["stolen"].paper.verdict == "pirated"


def test_its_prompt_is_the_default_kind_and_beats_the_linear_probe(first):
    small, default = (make_recipe(**changes) for changes in (story.STORIES["default"].settings, {}))
    kind = {"backbone", "form", "mapping", "rank", "learning_rate", "seal", "trigger"}
    assert small.model_dump(include=kind) == default.model_dump(include=kind)
    assert first.json["dacc"] > first.json["linear_probe"] > 0.85


def test_it_says_little_and_leaves_a_report_and_a_picture(first, home):
    assert len(first.err.splitlines()) < 20
    assert Image.open(first.json["picture"]).format == "PNG"
    files = ["report.html", "certificate.json", "verifier.pem"]
    assert report.is_genuine(*((home / name).read_bytes() for name in files))


def test_it_runs_again_with_a_frame_and_other_classes_and_fails_on_a_wrong_verdict(
    first, home, data, monkeypatch
):
    expected = story.STORIES["quick"].expected
    monkeypatch.setitem(expected, "stolen", [("copy", story.HONEST, False)])
    second = wvprompt("demo", "--home", home, "--recipe", "quick", "--data", data, *settings(TINY))
    assert second.code == 1
    assert second.err.count("` should be") == 1 and "`stolen` should be" in second.err
    header, _, *rows = second.out.split("\n\n")[0].splitlines()
    assert header.endswith("the paper says") and [row.split()[0] for row in rows] == [*expected]
    assert "unlicensed use" in rows[1] and story.LEAKED in rows[1]
    checked = wvprompt("check", home / "certificate.json", "--key", home / "verifier.pem", "--json")
    assert checked.json["findings"]["claim"]["id"] != first.json["claim"]
