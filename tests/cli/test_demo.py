"""The demo at a toy size, where a pruned or fine-tuned copy may or may not keep its code."""

from PIL import Image

from tests.cli.running import TINY, settings, wvprompt
from wvprompt.schemas.verifier import Audit
from wvprompt_cli.demo import story


def test_the_demo_tells_its_story_and_can_be_run_again(data, tmp_path, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    command = ["demo", "--home", tmp_path, "--data", data, *settings(TINY)]
    first = wvprompt(*command, "--json")
    result = first.json
    audits = {task: Audit.model_validate(audit) for task, audit in result["audits"].items()}
    assert audits.keys() == story.EXPECTED.keys()
    assert (audits["licensed"].licensee, audits["licensed"].authorised) == (story.HONEST, True)
    assert (audits["stolen"].licensee, audits["stolen"].authorised) == (story.LEAKED, False)
    assert {audits["pruned"].licensee, audits["fine-tuned"].licensee} <= {story.LEAKED, None}
    assert audits["independent"].verdict != "copy"
    assert result["classes"] == ["one", "two", "zero"]
    assert first.code == bool(result["wrong"])
    assert Image.open(result["picture"]).format == "PNG"

    # This time the demo is told to expect the wrong licensee, and so it must fail.
    monkeypatch.setattr(story, "EXPECTED", {"stolen": ("copy", story.HONEST, False)})
    second = wvprompt(*command)
    assert second.code == 1
    assert "`stolen` should be" in second.err
    assert second.out.splitlines()[2].split()[:4] == ["stolen", "copy", *story.LEAKED.split()]
    checked = wvprompt("check", result["certificate"], "--key", result["public_key"], "--json")
    assert checked.json["findings"]["claim"]["id"] != result["claim"]
