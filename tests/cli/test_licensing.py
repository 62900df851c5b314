import hashlib
import shutil
from dataclasses import replace

import pytest

import wvprompt as package
from tests.cli.running import QUICKLY, wvprompt
from tests.factories import random_prompt
from tests.servers import ROOT, Server
from wvprompt.server.store.backup import back_up, restore
from wvprompt_cli.services import load_settings
from wvprompt_cli.verdicts import EXIT_CODES


@pytest.fixture
def provider(stack):
    with package.ProviderClient(**dict(stack.access.provider)) as client:
        yield client


def test_a_repeat_gives_the_same_copy_and_overwrites_nothing(stack, prompt, tmp_path):
    first, second = tmp_path / "first.safetensors", tmp_path / "second.safetensors"
    issued = wvprompt("license", prompt, "Café", "--out", first, "--json").json
    assert not {"signs", "receipt"} & issued.keys()
    url, bundle = stack.access.provider.url, prompt.with_suffix(".bundle")
    again = wvprompt("license", bundle, " Cafe\u0301", "--out", second, "--url", url, "--json").json
    assert (again["serial"], again["urls"]) == (issued["serial"], [url])
    assert wvprompt("license", prompt, "Other", "--out", first).fails_with("already exists")
    assert first.read_bytes() == second.read_bytes()


def test_a_leaked_copy_is_named_and_certified(stack, prompt, tmp_path):
    leak, certificate, key = (tmp_path / name for name in ("leak.safetensors", "c.json", "k.pem"))
    assert wvprompt("license", prompt, "[red]Acme", "--out", leak).code == 0
    assert wvprompt("publish", leak, "--json").json["licence"] is None
    saving = ["--certificate", certificate, "--public-key", key]
    audit = wvprompt("verify", prompt, "--task", "leak", *QUICKLY, *saving, "--json")
    assert audit.code == EXIT_CODES["copy"]
    assert (audit.json["licensee"], audit.json["authorised"]) == ("[red]Acme", False)

    checked = wvprompt("check", certificate, "--key", key, "--json").json
    assert checked["p_value"] == audit.json["p_value"]
    assert '"[red]Acme"' in wvprompt("check", certificate, "--key", key).out
    stamped = wvprompt("check", certificate, "--key", key, "--time-stamp-roots", key)
    assert stamped.fails_with("no time stamp")
    certificate.write_text(certificate.read_text().replace("eyJ", "eyK", 1))
    assert wvprompt("check", certificate, "--key", key).fails_with("Error")


def test_publish_with_a_bundle_serves_a_licensed_copy(stack, prompt, data, tmp_path):
    published = wvprompt("publish", prompt, "--task", "my digits", "--json").json
    assert published["licence"]["urls"] == [published["url"]]
    audit = wvprompt("verify", published["licence"]["claim"], "--task", "my digits", *QUICKLY)
    assert audit.out.startswith("Verdict: copy, licensed use")

    copy, broken = tmp_path / "copy.safetensors", tmp_path / "broken.png"
    broken.write_text("no image")
    assert wvprompt("license", prompt, "owner", "--out", copy).code == 0
    images = [data / "zero/0.png", broken, data / "one/0.png"]
    served = wvprompt("classify", *images, "--task", "my digits", "--json")
    assert served.code == 1
    assert "broken.png" in served.err
    assert [label is None for label in served.json["labels"]] == [False, True, False]
    assert wvprompt("classify", *images, "--prompt", copy, "--json").json == served.json


def test_a_bundle_is_never_uploaded_or_taken_for_another_prompts(provider, prompt, tmp_path):
    renamed = shutil.copy(prompt.with_suffix(".bundle"), tmp_path / "renamed.safetensors")
    assert wvprompt("publish", renamed).fails_with("is a bundle file")
    other = tmp_path / "other.safetensors"
    other.write_bytes(random_prompt().to_bytes())
    assert wvprompt("publish", other, "--licensee", "Acme").fails_with("no bundle")
    shutil.copy(renamed, tmp_path / "other.bundle")
    assert wvprompt("publish", other).fails_with("another prompt")
    assert not {"renamed", "other"} & {task.name for task in provider.tasks()}


def test_an_untraceable_file_is_refused_or_called_so(provider, tmp_path):
    for kind in ("rehearsal", "uncoded"):
        (tmp_path / kind).write_bytes(replace(random_prompt(), untraceable=kind).to_bytes())
    assert wvprompt("publish", tmp_path / "rehearsal").fails_with("wvprompt license")
    assert "rehearsal" not in {task.name for task in provider.tasks()}
    uncoded = wvprompt("publish", tmp_path / "uncoded", "--json")
    assert "trace" in uncoded.json["warning"]
    assert uncoded.json["warning"] in uncoded.err


def test_the_first_releases_rehearsal_copy_is_never_served(provider, tmp_path):
    for suffix in ("safetensors", "bundle"):
        shutil.copy(ROOT / f"tests/fixtures/v1/digits.{suffix}", tmp_path)
    file, copy = tmp_path / "digits.safetensors", tmp_path / "copy.safetensors"
    assert wvprompt("publish", file, "--task", "old", "--licensee", "Old").code == 0
    assert wvprompt("license", file, "OLD", "--out", copy).fails_with('"Old" already')
    assert wvprompt("license", file, "Old", "--out", copy).code == 0
    served = [version.sha256 for version in provider.prompts("old")]
    assert served == [hashlib.sha256(copy.read_bytes()).hexdigest()]
    assert wvprompt("license", file, "OLD", "--distinct", "--out", tmp_path / "other").code == 0


def test_the_developer_service_gives_the_same_copy(stack, prompt, tmp_path):
    with package.DeveloperClient(**dict(stack.access.developer)) as developer:
        held = developer.add_prompt(prompt.with_suffix(".bundle"), "held").id
    there, here = tmp_path / "there.safetensors", tmp_path / "here.safetensors"
    assert wvprompt("license", held, "Both", "--out", there).code == 0
    assert wvprompt("license", prompt, "Both", "--out", here).code == 0
    assert there.read_bytes() == here.read_bytes()
    published = wvprompt("publish", held, "--licensee", "Both", "--json").json
    assert (published["task"], published["licence"]["licensee"]) == ("held", "Both")


def test_receipts_restore_the_draws_that_a_verifier_lost(prompt, tmp_path):
    def licensor(server, key):
        return package.Licensor(prompt, package.VerifierClient(server.url, key))

    with Server("verifier", tmp_path / "old", database_url=None) as old:
        owner = licensor(old, old.key)
        back_up(old.load_settings(), tmp_path / "backup.zip")
        drawn = {name: owner.license(name)[0].signs for name in ("Acme", "Bolt")}
    restore(load_settings("verifier", home=tmp_path / "new"), tmp_path / "backup.zip")
    with Server("verifier", tmp_path / "new", database_url=None) as new:
        owner = licensor(new, old.key)
        held = owner.verifier.licences(owner.claim.id)
        assert {licence.licensee: licence.signs for licence in held} == drawn
