import json
import os
import subprocess

import pytest

from tests.servers import WVPROMPT, is_free, three_free_ports, wait_until
from wvprompt.client.developer import DeveloperClient
from wvprompt.client.provider import ProviderClient
from wvprompt.client.verifier import VerifierClient
from wvprompt.errors import ConflictError
from wvprompt.server.store.context import Context
from wvprompt.server.store.keys import find_caller, revoke_key
from wvprompt_cli.access import provision, read_access
from wvprompt_cli.services import load_settings
from wvprompt_cli.stack import loopback_urls, running
from wvprompt_developer.account import Account
from wvprompt_developer.connections import connected_urls, save_connection

pytestmark = pytest.mark.skipif(
    "WVPROMPT_TEST_POSTGRES" in os.environ, reason="`up` is embedded, so it would run the same"
)


def run(*arguments):
    done = subprocess.run([WVPROMPT, *arguments, "--json"], stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def test_up_serves_all_three_and_leaves_nothing_behind_when_killed(tmp_path):
    port = three_free_ports()
    home, at_home = tmp_path / "my home", ["--home", tmp_path / "my home"]
    up = subprocess.Popen([WVPROMPT, "up", *at_home, "--port", str(port)])
    try:
        wait_until(lambda: (home / "access.json").exists() or up.poll() is not None)
        assert (home / "access.json").stat().st_mode & 0o777 == 0o600
        access = read_access(home / "access.json")
        assert list(ProviderClient(**dict(access.provider), retries=0).tasks()) == []
        public_key = VerifierClient(**dict(access.verifier), retries=0).public_key()
        developer = DeveloperClient(**dict(access.developer), retries=0)
        assert [item.url for item in developer.connections()] == [
            f"http://127.0.0.1:{port}",
            f"http://127.0.0.1:{port + 2}",
        ]
        with pytest.raises(ConflictError, match="already running"), running(home):
            pass
        with pytest.raises(ConflictError, match=f"Port {port} "), running(tmp_path / "other", port):
            pass

        made = run("keys", "create", "provider", "acme", "--role", "client", *at_home)
        assert ProviderClient(access.provider.url, made["key"]).whoami().roles == ["client"]
        run("keys", "revoke", "provider", made["id"], *at_home)
        assert run("keys", "list", "provider", *at_home)["keys"][0]["revoked_at"]
        run("backup", "verifier", tmp_path / "verifier.zip", *at_home)
    finally:
        up.kill()
        up.wait()
    wait_until(lambda: all(map(is_free, range(port, port + 3))))

    run("restore", "verifier", tmp_path / "verifier.zip", "--home", tmp_path / "new")
    with running(tmp_path / "new") as stack:
        restored = VerifierClient(stack.access.verifier.url, access.verifier.key)
        assert restored.public_key() == public_key
    assert [process.returncode for process in stack.processes.values()] == [0, 0, 0]


def test_a_second_start_keeps_keys_and_follows_the_ports_but_not_over_an_owners_choice(tmp_path):
    def start(*ports):
        urls = loopback_urls(ports)
        return provision(tmp_path, tmp_path / "access.json", urls, urls)

    first = start(1, 2, 3)
    assert start(1, 2, 3) == first
    developer = Context(load_settings("developer", home=tmp_path))
    owner = find_caller(developer.db, first.developer.key)
    account = Account(developer, owner.account_id)
    save_connection(account, "provider", "https://chosen.example", "key")
    revoke_key(developer.db, owner.key_id)

    second = start(4, 5, 6)
    assert second.verifier.key == first.verifier.key
    assert find_caller(developer.db, second.developer.key).account_id == owner.account_id
    urls = list(connected_urls(account).values())
    assert urls == ["https://chosen.example", "http://127.0.0.1:6"]
