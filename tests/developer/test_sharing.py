"""Whatever one account asks for, another's request succeeds."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import islice

import pytest

from tests.archives import class_folders, parquet, tarred, zipped
from tests.developer.tiny import TINY, digit_files, upload
from tests.servers import backends, wait_until
from tests.suspects import Suspects
from wvprompt.client.developer import DeveloperClient
from wvprompt.client.verifier import VerifierClient
from wvprompt.errors import ForbiddenError, UnavailableError, WvpromptError
from wvprompt.progress import silent
from wvprompt.server.store.context import Context
from wvprompt.server.store.keys import find_caller
from wvprompt_cli.services import load_settings
from wvprompt_developer import turns
from wvprompt_developer.account import Account
from wvprompt_developer.connections import calling, save_connection
from wvprompt_developer.datasets import VERSION, reopen
from wvprompt_developer.jobs import end_job
from wvprompt_developer.tables import JobRow


@pytest.fixture
def hung():
    """A server that answers nothing until its `release` is set."""
    release = threading.Event()
    with Suspects() as server:
        api = server.add(lambda _: release.wait() and None)
        api.release = release
        yield api
        release.set()


def test_calls_to_a_hung_server_stall_no_other_route(server, client, verifier, hung):
    slow = server.client(server.new_key("slow", "developer"))
    body = {"url": hung.url, "key": "k"}
    with ThreadPoolExecutor(45) as pool:
        calls = [pool.submit(slow.put, "/connections/verifier", json=body) for _ in range(45)]
        assert {call.result().status_code for call in islice(as_completed(calls), 21)} == {429}
        assert slow.get("/healthz").is_success and slow.get("/prompts").is_success
        assert client.connect("verifier", verifier.url, verifier.key).url == verifier.url
        assert sum(call.done() for call in calls) < 45
        hung.release.set()
    client.disconnect("verifier")


def test_a_hung_verifier_is_asked_once(server, hung):
    account = find_caller(server.context.db, server.new_key("hung", "developer")).account_id
    impatient = Account(server.replica(connection_seconds=0.2).context, account)
    save_connection(impatient, "verifier", hung.url, "k")
    with (
        pytest.raises(UnavailableError, match="down, or too slow"),
        calling(impatient, VerifierClient) as verifier,
    ):
        verifier.whoami()
    assert wait_until(lambda: len(hung.seen)) == 1


def test_a_small_upload_cannot_unpack_to_much_but_a_stored_one_still_opens(server, tmp_path):
    blank = bytes(2**24)
    files = class_folders({"cat": 3, "dog": 3}) | {f"cat/{n}.bmp": blank for n in range(5)}
    table = parquet({"image": [bytes(2**20)] * 80, "label": ["cat", "dog"] * 40})
    for data in (tarred(files), archive := zipped(files), table):
        reply = server.http.post("/datasets", files={"file": data})
        assert (reply.status_code, "too much for its own size" in reply.text) == (413, True)
    (tmp_path / "old").write_bytes(archive)
    stored = {"version": VERSION, "options": {}, "classes": [{"name": "cat"}, {"name": "dog"}]}
    assert len(reopen(tmp_path / "old", stored, silent).skipped) == 5


def test_a_long_job_lets_anothers_through_and_an_operator_ends_it(server, client):
    greedy = DeveloperClient(server.url, server.new_key("greedy", "developer"))
    data = greedy.send("POST", "/datasets", files={"file": zipped(digit_files())}).json()["id"]
    first, second = (greedy.start_job(data, **TINY, epochs=1000).id for _ in range(2))
    wait_until(lambda: greedy.job(first).progress.loss)

    short = TINY | {"images": 32, "code_bits": 0}
    other = client.start_job(upload(server, digit_files(20)).json()["id"], **short).id
    wait_until(lambda: client.job(other).status != "queued")
    assert server.context.storage.keys(f"jobs/{first}")  # Its checkpoint outlives its turn.
    client.wait(other)
    # It goes on, and still comes before its owner's second job.
    done = greedy.job(first).progress.fraction
    wait_until(lambda: greedy.job(first).progress.fraction > done)
    listed = {job.id: job.status for job in client.list_queue() if job.account == "greedy"}
    assert listed == {first: "running", second: "queued"}
    with pytest.raises(ForbiddenError):
        list(greedy.list_queue())
    for job in (second, first):
        client.cancel_queued(job)
    with pytest.raises(WvpromptError, match="operator cancelled"):
        greedy.wait(first)
    wait_until(lambda: not server.context.storage.keys("jobs"))


@pytest.mark.parametrize("seed", range(3))
def test_every_account_has_a_turn_before_any_has_another(tmp_path, seed):
    context = Context(load_settings("developer", home=tmp_path, **backends()))
    rng = random.Random(seed)
    owners = rng.choices("abcd", k=8)
    blank = {"kind": "train", "name": "", "dataset_id": "", "sealed_recipe": b"", "progress": {}}
    blank |= {"status": "queued", "history": [], "warnings": []}
    with context.db.write() as session:
        session.add_all(JobRow(id=str(n), account_id=a, **blank) for n, a in enumerate(owners))
    oldest = [str(owners.index(account)) for account in dict.fromkeys(owners)]

    # One that was handed out before the others came steps back.
    assert not turns.begin(context, turns.Turn("7", 0))
    taken = []
    for number in range(3 * len(oldest)):
        [turn] = map(turns.Turn.of, turns.due(context))
        assert turns.begin(context, turn)
        next_is_new = number + 1 < len(oldest)
        assert turns.give_way(context, turn, early=True) == next_is_new
        assert next_is_new or turns.give_way(context, turn)
        assert not turns.begin(context, turn)
        taken.append(turn)
    assert [turn.job_id for turn in taken] == 3 * oldest
    assert len({turn.id for turn in taken}) == len(taken)
    context.db.engine.dispose()


def test_copies_in_bulk_wait_behind_the_accounts_other_jobs(tmp_path):
    context = Context(load_settings("developer", home=tmp_path, **backends()))
    blank = {"kind": "copy", "name": "", "dataset_id": "", "sealed_recipe": b"", "progress": {}}
    blank |= {"account_id": "a", "status": "queued", "history": [], "warnings": []}
    with context.db.write() as session:
        session.add_all(JobRow(id=str(n), can_wait=n < 2, **blank) for n in range(4))
    for expected in "2301":
        assert turns.due(context) == [expected]
        with context.db.write() as session:
            end_job(session, session.get_one(JobRow, expected), "done")
    context.db.engine.dispose()
