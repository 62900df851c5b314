"""Licences that end, change and move to a new version, and their copies at the provider."""

import hashlib
from datetime import UTC, date, datetime, timedelta
from functools import partial

import pytest
from sqlalchemy import delete

from tests.developer.tiny import RELEASED, digit_files, write_version
from tests.servers import free_port, wait_until
from wvprompt.client.developer import DeveloperClient
from wvprompt.client.provider import ProviderClient
from wvprompt.client.verifier import VerifierClient
from wvprompt.errors import ConflictError, InvalidInputError, NotFoundError, TooLargeError
from wvprompt.licensing import Licensor
from wvprompt.schemas.provider import Sharing
from wvprompt.server.store.keys import find_caller
from wvprompt_developer.account import Account
from wvprompt_developer.connections import save_connection
from wvprompt_verifier.tables import LicenceRow

URL = "https://acme.example/classify"


@pytest.fixture
def parties(server, verifier, provider, request):
    """One new account's clients of the three services."""
    kinds = {DeveloperClient: server, VerifierClient: verifier, ProviderClient: provider}
    keys = {each: each.new_key(request.node.name, "developer") for each in kinds.values()}
    clients = [kind(each.url, keys[each]) for kind, each in kinds.items()]
    for each in (verifier, provider):
        clients[0].connect(each.service, each.url, keys[each])
    yield clients
    clients[0].disconnect("verifier")


@pytest.fixture
def first(parties, tmp_path):
    return parties[0].add_prompt(write_version(tmp_path, 1), "Digits 1").id


def test_a_licence_ends_and_comes_back_with_the_same_copy(parties, first):
    developer, verifier, _ = parties
    licence = developer.license(first, "Acme", [URL], reference="C-1", expires_at=date(2999, 1, 1))
    assert (licence.reference, licence.expires_at.hour, licence.status) == ("C-1", 23, "active")
    assert verifier.claim(licence.claim).name == "Digits 1"
    copy = developer.download(first, "Acme")

    assert developer.change_licence(first, "Acme", revoked=True, note="unpaid").status == "revoked"
    for hand_out in (developer.download, developer.export, developer.license):
        with pytest.raises(ConflictError, match="was revoked"):
            hand_out(first, "Acme")
    with pytest.raises(ConflictError, match="was revoked"):
        developer.publish(first, "revoked", "Acme")
    soon = datetime.now(UTC) + timedelta(seconds=3)
    developer.change_licence(first, "Acme", revoked=False, expires_at=soon, withdraw_urls=[URL])
    wait_until(lambda: next(developer.licences(first)).status == "expired")
    with pytest.raises(ConflictError, match="expired"):
        developer.download(first, "Acme")
    renewed = developer.change_licence(first, "Acme", expires_at="never")
    assert (renewed.urls, renewed.serial, developer.download(first, "Acme")) == ([], 1, copy)
    assert renewed.history == next(verifier.licences(licence.claim)).history
    kinds = "reference expiry listed revoked expiry reinstated withdrawn expiry"
    assert [entry.kind for entry in renewed.history] == kinds.split()
    with pytest.raises(ConflictError, match="has no licence"):
        developer.change_licence(first, "Amce", revoked=True)


def test_a_verifier_that_loses_a_revoked_licence_gets_it_back_revoked(parties, first, verifier):
    developer, drawer, _ = parties
    claim = developer.license(first, "Acme", [URL]).claim
    before = developer.change_licence(first, "Acme", revoked=True)
    drawer.name_claim(claim, "Renamed there")
    with verifier.context.db.write() as session:
        session.execute(delete(LicenceRow).filter_by(claim_id=claim))
    developer.register_claim(first)
    [after] = drawer.licences(claim)
    assert (after.revoked_at, after.urls) == (before.revoked_at, [URL])
    assert drawer.claim(claim).name == "Renamed there"


def test_a_table_is_licensed_whole_or_not_at_all(parties, first):
    developer = parties[0]
    table = f"Licensee;URL;Reference;Expires\r\nCafé;{URL};C-1;2999-01-01\r\nBolt;;;\r\n"
    with pytest.raises(InvalidInputError, match="Line 4"):
        developer.license_all(first, f"{table}Cog;;;soon\r\n".encode())
    with pytest.raises(TooLargeError):
        developer.license_all(first, bytes(2**21))
    assert not list(developer.licences(first))
    issued = developer.license_all(first, table.encode("utf-8-sig"))
    assert [(each.licensee, each.urls) for each in issued] == [("Café", [URL]), ("Bolt", [])]
    assert developer.license_all(first, table.encode("cp1252")) == issued
    assert list(developer.licences(first)) == issued[::-1]


def test_a_live_copy_is_named_when_its_licence_ends_and_taken_down_if_asked(parties, first):
    developer, _, provider = parties
    for task, licensee in (("ends-a", "Acme"), ("ends-b", "Acme"), ("ends-b", "Bolt")):
        developer.publish(first, task, licensee, confirm=True)

    def live():
        return [(copy.task, copy.licensee, copy.licensed) for copy in developer.live(first)]

    assert live() == [("ends-a", "Acme", True), ("ends-b", "Bolt", True)]
    [warning] = developer.change_licence(first, "Acme", revoked=True).warnings
    assert "'ends-a' still serves" in warning
    provider.roll_back("ends-b")
    assert live() == [("ends-a", "Acme", False), ("ends-b", "Acme", False)]
    developer.publish(first, "ends-b", "Bolt")
    ended = developer.change_licence(first, "Acme", revoked=True, take_down=True)
    assert (ended.taken_down, ended.warnings) == (["ends-a"], [])
    assert (live(), ended.urls) == ([("ends-b", "Bolt", True)], [])

    provider.publish("ends-c", (RELEASED / "digits.safetensors").read_bytes())
    with pytest.raises(ConflictError, match="does not serve a copy"):
        developer.unpublish(first, "ends-c")
    developer.unpublish(first, "ends-b")
    assert {version.task for version in provider.prompts()} == {"ends-c"}
    assert next(developer.licences(first)).urls == []


def test_a_provider_that_is_down_stops_no_revoking(server, parties, first, request):
    developer = parties[0]
    account = find_caller(server.context.db, server.new_key(request.node.name, "developer"))
    url = f"http://127.0.0.1:{free_port()}"
    developer.license(first, "Acme", [f"{url}/classify?task=down"])
    save_connection(Account(server.context, account.account_id), "provider", url, "k")
    ended = developer.change_licence(first, "Acme", revoked=True, take_down=True)
    assert (ended.status, "may be live" in ended.warnings[0]) == ("revoked", True)


def test_a_new_version_goes_to_the_licensees_and_their_tasks(parties, first, provider, tmp_path):
    developer, _, served = parties
    image = digit_files(1)["one/0.png"]
    buyer, outsider = (
        ProviderClient(provider.url, provider.new_key(name, "client")) for name in ("buyer", "else")
    )
    developer.license(first, "Acme", [URL], reference="C-1", expires_at="2999-01-01")
    with pytest.raises(InvalidInputError, match="no account named 'byer'"):
        developer.publish(first, "moves", "Acme", sharing=Sharing(accounts=["byer"]))
    assert (list(served.prompts()), next(developer.licences(first)).urls) == ([], [URL])
    old = developer.publish(first, "moves", "Acme", sharing=Sharing(accounts=["buyer"])).licence
    developer.publish(first, "stays", "Gone")
    developer.change_licence(first, "Gone", revoked=True)

    second = developer.add_prompt(write_version(tmp_path, 2)).id
    done = developer.reissue(second, first, publish=True)
    assert (done.issued, done.skipped, done.published) == (["Acme"], {"Gone": "revoked"}, ["moves"])
    assert ["'stays' still serves" in warning for warning in done.warnings] == [True]
    [new] = developer.licences(second)
    assert (new.urls, new.reference, new.expires_at) == (old.urls, "C-1", old.expires_at)
    assert developer.prompt(second).replaces == first
    copy = hashlib.sha256(developer.download(second, "Acme")).hexdigest()
    assert [(v.sha256 == copy, v.active) for v in served.prompts("moves")] == [(1, 1), (0, 0)]
    assert buyer.classify("moves", image) in developer.prompt(second).classes
    with pytest.raises(NotFoundError):
        outsider.classify("moves", image)

    again = developer.reissue(second, first, publish=True)
    assert (again.issued, again.existing, again.published) == ([], ["Acme"], [])
    with pytest.raises(InvalidInputError, match="cannot replace itself"):
        developer.reissue(first, first)


def test_an_old_table_or_a_repeat_undoes_nothing_unless_it_is_confirmed(parties, first):
    developer = parties[0]
    table = f"licensee,url,ref,expires,Notes\nAcme,{URL},C-1,2998-01-01,x\n".encode()
    with pytest.raises(InvalidInputError, match='"Notes" would not be read') as refusal:
        developer.license_all(first, table)
    assert (refusal.value.go_ahead, developer.prompt(first).claim) == ({"ignore": "Notes"}, None)
    developer.license_all(first, table, ignore=["Notes"])
    terms = {"expires_at": "2999-01-01", "reference": "C-2"}
    later = developer.change_licence(first, "Acme", withdraw_urls=[URL], **terms).history

    table += b"Bolt,,,,\n"
    for undo in (
        lambda: developer.license_all(first, table, ignore=["Notes"]),
        lambda: developer.license(first, "Acme", [URL], reference="C-1", expires_at="2998-01-01"),
    ):
        with pytest.raises(ConflictError) as refusal:
            undo()
        for change in ("1 Jan 2999, 23:59 UTC to 1 Jan 2998", '"C-2" to "C-1"', "listed again"):
            assert change in str(refusal.value)
        assert refusal.value.go_ahead == {"confirm": "true"}
        assert [licence.history for licence in developer.licences(first)] == [later]

    acme, bolt = developer.license_all(first, table, ignore=["Notes"], keep_existing=True)
    assert (acme.history, bolt.serial) == (later, 2)
    acme, _ = developer.license_all(first, table, ignore=["Notes"], confirm=True)
    assert (acme.urls, acme.reference, acme.expires_at.year) == ([URL], "C-1", 2998)

    developer.change_licence(first, "Bolt", revoked=True)
    with pytest.raises(InvalidInputError, match=r"(?s)Line 4: .*was revoked"):
        developer.license_all(first, table + b"Cog,,,#N/A,\n", ignore=["Notes"])


@pytest.mark.parametrize("held", ["at the developer service", "on disk"])
def test_a_refused_publish_leaves_nothing(held, parties, provider, tmp_path):
    developer, verifier, served = parties
    path, file = write_version(tmp_path, 1), (RELEASED / "digits.safetensors").read_bytes()
    if held == "on disk":
        publish = partial(Licensor(path, verifier).publish, served)
    else:
        publish = partial(developer.publish, developer.add_prompt(path).id)
    ProviderClient(provider.url, provider.key).publish("anothers", file)
    task = f"refused {held}"
    for cause, refused in {
        "another account": lambda: publish("anothers", "Acme"),
        "no account named": lambda: publish(task, "Acme", sharing=Sharing(accounts=["nobody"])),
        "licensee": lambda: publish(task, "  "),
    }.items():
        with pytest.raises((ConflictError, InvalidInputError), match=cause):
            refused()
    assert (list(verifier.claims()), list(served.prompts())) == ([], [])

    publish(task, "Acme Ltd")
    with pytest.raises(ConflictError, match='Did you mean "Acme Ltd"'):
        publish(f"{task} 2", "Amce Ltd")
    assert [claim.licences for claim in verifier.claims()] == [1]
    for number in (1, 2):
        publish(f"{task} {number}", f"Shop {number}")


def test_another_customers_task_is_replaced_only_on_the_users_word(
    parties, first, provider, tmp_path
):
    developer, _, served = parties
    provider.new_key("acme", "client")
    url = developer.publish(first, "theirs", "Acme", sharing=Sharing(accounts=["acme"])).url
    other = developer.add_prompt(write_version(tmp_path, 2)).id
    assert developer.publish(other, "theirs", "Acme").version == 2
    with pytest.raises(ConflictError, match=r'(?s)licensed to "Acme".* used by: you\.'):
        developer.publish(other, "theirs", "Bolt")
    assert [licence.licensee for licence in developer.licences(other)] == ["Acme"]
    assert (served.task("theirs").version, served.sharing("theirs").accounts) == (2, ["acme"])

    developer.publish(other, "theirs", "Bolt", confirm=True)
    assert served.sharing("theirs") == Sharing()
    listed = [(each.licensee, each.urls) for p in (first, other) for each in developer.licences(p)]
    assert listed == [("Acme", []), ("Bolt", [url]), ("Acme", [])]

    developer.change_licence(other, "Bolt", withdraw_urls=[url])
    with pytest.raises(ConflictError, match="is live, and no licence lists it"):
        developer.publish(other, "theirs", "Acme")


def test_revoking_covers_every_version_and_a_freed_url_stays_on_none(parties, first, tmp_path):
    developer, _, served = parties
    url = developer.publish(first, "freed-1", "Acme").url
    developer.license(first, "Earlier", [url])
    second = developer.add_prompt(write_version(tmp_path, 2)).id
    developer.reissue(second, first)
    developer.publish(second, "freed-2", "Acme")

    one = developer.change_licence(second, "Earlier", revoked=True, this_version=True)
    assert (one.also_changed, bool(developer.download(first, "Earlier"))) == ([], True)
    ended = developer.change_licence(first, "Acme", revoked=True, take_down=True)
    assert (ended.also_changed, ended.taken_down) == ([second], ["freed-1", "freed-2"])
    assert (ended.warnings, list(served.prompts())) == ([], [])
    with pytest.raises(ConflictError, match="was revoked"):
        developer.download(second, "Acme")
    developer.change_licence(second, "Acme", revoked=False)
    assert [each.urls for p in (first, second) for each in developer.licences(p)] == [[]] * 4


def test_a_deleted_prompts_licences_and_tasks_stay_in_reach(parties, first):
    developer, _, served = parties
    developer.publish(first, "outlives", "Acme")
    developer.delete_prompt(first)
    assert [prompt.id for prompt in developer.prompts(deleted=True)] == [first]
    assert [copy.task for copy in developer.live(first)] == ["outlives"]
    ended = developer.change_licence(first, "Acme", revoked=True, take_down=True)
    assert (ended.taken_down, list(served.prompts())) == (["outlives"], [])
    assert [licence.status for licence in developer.licences(first)] == ["revoked"]
    with pytest.raises(NotFoundError):
        developer.license(first, "Bolt")


def test_live_copies_outlast_a_change_of_connection(parties, first, provider, request):
    developer, _, served = parties
    urls = [developer.publish(first, task, "Acme").url for task in ("moved", "vanished")]
    key = provider.new_key(request.node.name, "developer")

    def unseen():
        reply = developer.send("GET", f"/prompts/{first}/live").json()
        return [copy["url"] for copy in reply["unseen"]]

    served.delete_task("vanished")
    assert unseen() == urls[1:]
    developer.unpublish(first, "vanished")
    developer.disconnect("provider")
    assert unseen() == urls[:1]
    [warning] = developer.change_licence(first, "Acme", revoked=True, take_down=True).warnings
    assert urls[0] in warning
    developer.change_licence(first, "Acme", revoked=False)

    developer.connect("provider", provider.url.replace("127.0.0.1", "localhost"), key)
    assert ([(c.task, c.licensed) for c in developer.live(first)], unseen()) == ([("moved", 1)], [])
    developer.unpublish(first, "moved")
    assert next(developer.licences(first)).urls == []


def test_an_uploaded_bundle_shows_its_licences_and_reading_registers_nothing(parties, tmp_path):
    developer, verifier, _ = parties
    path = write_version(tmp_path, 1)
    prompt = developer.add_prompt(path).id
    assert (list(developer.licences(prompt)), developer.live(prompt)) == ([], [])
    with pytest.raises(NotFoundError):
        developer.download(prompt, "Acme")
    assert list(verifier.claims()) == []
    Licensor(path, verifier).license("Acme")
    assert [licence.licensee for licence in developer.licences(prompt)] == ["Acme"]
