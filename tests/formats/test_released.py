"""Files that a release wrote. They are never made again, and must open for ever."""

from pathlib import Path

from wvprompt.evidence.certificate import check
from wvprompt.licensing import load_bundle
from wvprompt.prompting.prompt import Prompt

V1 = Path(__file__).parents[1] / "fixtures" / "v1"


def test_a_version_1_prompt_loads_on_its_backbone():
    assert Prompt.load(V1 / "digits.safetensors").classes == list("0123456789")


def test_a_version_1_bundle_has_the_same_claim_and_makes_the_same_copy():
    bundle = load_bundle(V1 / "digits.bundle")
    assert bundle.copy([1, -1, -1, 1]).to_bytes() == (V1 / "digits.safetensors").read_bytes()
    assert bundle.claim.digest().startswith("391348af61d3d1b67efae05f527bc9f2")


def test_a_version_1_certificate_still_holds():
    checked = check((V1 / "certificate.json").read_bytes(), (V1 / "verifier.pem").read_bytes())
    assert (checked.verdict, checked.licensee) == ("copy", "Borealis Ltd")
