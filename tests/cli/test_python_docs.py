"""The Python examples of docs/guide.md, in order and as written. Only the recipe is smaller."""

import re

from tests.cli.running import TINY
from tests.servers import ROOT
from wvprompt.formats.recipe import RECIPES


def test_the_examples_run(stack, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(RECIPES, "quick", TINY)
    (tmp_path / ".wvprompt").symlink_to(stack.home)
    (tmp_path / "photos").symlink_to(data)
    (tmp_path / "photo.png").symlink_to(data / "zero/0.png")
    names = {}
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/guide.md").read_text(), re.DOTALL)
    for example in examples:
        exec(example, names)
    assert [names[name].licensee for name in ("audit", "checked", "outcome")] == ["Acme"] * 3
    assert names["scores"].shape == (8, 3)
    assert names["publication"].licence.licensee == "Bolt"
    assert "no such task" in names["message"]
