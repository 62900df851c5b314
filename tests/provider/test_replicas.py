"""Two provider processes on one database and one storage."""

import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.provider.test_prompts import answering, version
from tests.servers import wait_until
from wvprompt.client.provider import ProviderClient


@pytest.fixture(scope="module")
def replica(server):
    with server.replica(private_by_default=True) as replica:
        yield replica


def test_a_key_that_one_revokes_is_refused_by_both(server, replica, client, pictures):
    """So are the key that it lent, and the sessions that it opened."""
    client.publish("guarded", version("one"))
    made = client.create_key("leaver", ["client"])
    lent = ProviderClient(replica.url, made.key).lend_key(["client"], 600)

    def statuses(through):
        url = f"{through.url}/classify?task=guarded"
        keys = ({"Authorization": f"Bearer {each.key}"} for each in (made, lent))
        return [httpx.post(url, content=pictures[0], headers=key).status_code for key in keys]

    def pages():
        return [browser.get(f"{each.url}/ui/usage").status_code for each in (server, replica)]

    with httpx.Client() as browser:
        for url in (server.url, replica.url):
            browser.post(f"{url}/ui/sign-in", data={"key": made.key}, headers={"Origin": url})
        assert statuses(server) == statuses(replica) == pages() == [200, 200]
        client.revoke_key(made.id)
        assert statuses(server) == pages() == [401, 401]
    # The other replica looks a key up once a second.
    wait_until(lambda: statuses(replica) == [401, 401], 10)


def test_replicas_follow_changes_without_a_failed_request(server, replica, client, pictures):
    current = client.publish("live", version("v0"))
    other = ProviderClient(replica.url, server.key, retries=0)
    stop = threading.Event()

    def keep_asking(through):
        seen = set()
        while not stop.is_set():
            seen.add(answering(through, "live", pictures))
        return seen

    with ThreadPoolExecutor(2) as pool:
        askers = [pool.submit(keep_asking, through) for through in (client, other)]
        try:
            for number in range(1, 16):
                old, current = (
                    current,
                    client.publish("live", version(f"v{number}"), change_classes=True),
                )
                client.delete_prompt(old.id)
        finally:
            stop.set()
    for asker in askers:
        assert asker.result() <= {f"v{number}" for number in range(16)}
    wait_until(lambda: answering(other, "live", pictures) == "v15")

    client.delete_task("live")
    url = "/classify?task=live"
    wait_until(lambda: replica.http.post(url, content=pictures[0]).status_code == 404)


def test_replicas_agree_on_sharing_and_on_usage(server, replica, client, pictures):
    """It stops the replica, so it comes last."""
    key, other = server.new_key("roaming", "client"), ProviderClient(replica.url, server.key)
    with replica.client(key) as http:

        def status():
            return http.post("/classify?task=spread", content=pictures[0]).status_code

        def counted(through):
            return sum(row.images for row in through.usage(task="spread"))

        other.publish("spread", version("one"))
        assert (client.task("spread").private, status()) == (True, 404)
        client.share("spread", ["roaming"])
        assert status() == 200
        ProviderClient(server.url, key).classify_many("spread", pictures[:3])
        wait_until(lambda: counted(client) == counted(other) == 4)

        client.share("spread")
        wait_until(lambda: http.get("/v2/models/spread").status_code == 404)
        assert status() == 404
        client.share("spread", private=False)
        assert (status(), replica.stop(), counted(client)) == (200, 0, 5)
