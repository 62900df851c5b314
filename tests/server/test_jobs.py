import os
import re
from unittest.mock import Mock

import psycopg
import pytest

from tests.server.toy import Settings, Toy
from tests.servers import wait_until
from wvprompt.errors import OutageError
from wvprompt.server.jobs.heartbeat import Heartbeat
from wvprompt.server.jobs.recovery import Recovery
from wvprompt.server.store.context import Context


def start(toy, order):
    return toy.http.post("/jobs", params={"order": order}).raise_for_status().json()


def steps(toy, job):
    """The (count, process id) of every step done so far."""
    names = [key.rpartition("/")[2] for key in toy.context.storage.keys(f"steps/{job}")]
    return [tuple(map(int, name.split("-")[:2])) for name in names]


def ending(toy, job):
    wait_until(lambda: f"ended/{job}" in toy.context.storage.keys("ended"))
    return toy.context.storage.get(f"ended/{job}").decode()


def test_a_job_runs_each_step_once(toy):
    job = start(toy, "3")
    assert ending(toy, job) == "done"
    assert [count for count, _ in steps(toy, job)] == [0, 1, 2]


def test_the_history_of_ended_jobs_is_pruned_and_a_running_job_goes_on(toy):
    ended, running = start(toy, "0"), start(toy, "10")
    wait_until(lambda: steps(toy, running))
    assert ended not in toy.http.post("/prune").json()
    assert ending(toy, running) == "done"
    assert [count for count, _ in steps(toy, running)] == list(range(10))
    wait_until(lambda: toy.http.post("/prune").json() == [])


def test_a_refusal_ends_the_job_with_its_message(toy):
    assert ending(toy, start(toy, "refuse")) == "No good."


def test_an_outage_is_waited_out_but_not_for_ever(toy):
    assert ending(toy, start(toy, "blip")) == "done"
    assert re.fullmatch("This gave up .* The storage is away.", ending(toy, start(toy, "outage")))


def test_a_bug_ends_the_job_and_is_logged(toy):
    assert "fault in the service" in ending(toy, start(toy, "not a number"))
    assert "invalid literal" in toy.log.read_text()


def test_a_job_whose_process_died_before_enqueueing_it_still_runs(toy):
    toy.context.storage.put("jobs/orphan", b"1")
    assert ending(toy, "orphan") == "done"


@pytest.mark.parametrize("end", [Toy.kill, Toy.stop])
def test_a_job_resumes_from_its_checkpoint_after_a_restart(toy, end):
    job = start(toy, "15")
    wait_until(lambda: len(steps(toy, job)) >= 2)
    end(toy)
    toy.start()
    assert ending(toy, job) == "done"
    assert [count for count, _ in steps(toy, job)] == list(range(15))
    assert len({process for _, process in steps(toy, job)}) == 2


def test_a_worker_that_was_given_up_for_dead_stops_within_a_step(toy):
    job = start(toy, "20")
    wait_until(lambda: steps(toy, job))
    worker = (toy.context.settings.folder / "workers" / "0.id").read_text()
    assert toy.http.post("/give-up", params={"worker": worker}).json() == 1
    assert ending(toy, job) == "done"
    assert len(steps(toy, job)) in (20, 21)


def test_a_worker_takes_over_from_one_that_never_returns(tmp_path):
    with Toy("toy", tmp_path, job_slots=0, takeover_seconds=2) as toy:
        workers = {worker.pid: worker for worker in (toy.start_worker(job_slots=1) for _ in "ab")}
        wait_until(lambda: toy.log.read_text().count("Waiting for jobs") == 2)
        job = start(toy, "15")
        workers[wait_until(lambda: steps(toy, job))[0][1]].kill()

        assert ending(toy, job) == "done"
        assert [count for count, _ in steps(toy, job)] == list(range(15))
        assert {process for _, process in steps(toy, job)} == set(workers)


def test_an_outage_makes_no_peer_look_dead(tmp_path, monkeypatch):
    db = Context(Settings(home=tmp_path)).db
    for name in "ab":
        (tmp_path / name).write_text(name)
    a, b = (Heartbeat(db, tmp_path / name, takeover_seconds=3) for name in "ab")
    b.beat()
    assert a.beat(busy=["never beat"]) == []
    with monkeypatch.context() as outage:
        outage.setattr(db, "write", Mock(side_effect=OutageError))
        for _ in range(10):
            with pytest.raises(OutageError):
                a.beat()
    assert [a.beat(busy=["never beat"]) for _ in range(3)] == [[], [], ["never beat", "b"]]


def test_a_job_that_dbos_dropped_is_queued_again_and_a_running_one_is_not(monkeypatch):
    pending = [Mock(workflow_id=job, executor_id="me") for job in ("dropped", "running")]
    dbos = Mock(list_workflows=lambda **_: pending)
    monkeypatch.setattr("wvprompt.server.jobs.recovery.DBOS", dbos)
    recovery, requeued = Recovery(Mock(id="me", beat=lambda _: [])), []
    with recovery.running("running"):
        for _ in range(11):
            recovery.beat()
            requeued.append(dbos.resume_workflow.call_count)
    assert requeued == [0] * 10 + [1]
    dbos.resume_workflow.assert_called_with("dropped", queue_name="jobs")


@pytest.mark.skipif("WVPROMPT_TEST_POSTGRES" not in os.environ, reason="needs PostgreSQL")
def test_a_lost_database_gives_503_and_the_job_goes_on_when_it_returns(toy):
    job = start(toy, "15")
    wait_until(lambda: steps(toy, job))
    name = toy.context.db.url.database
    server = os.environ["WVPROMPT_TEST_POSTGRES"]
    with psycopg.connect(f"{server}/postgres", autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        admin.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s",
            [name],
        )
        reply = toy.http.get("/keys")
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")
    assert "cannot reach its database" in reply.json()["detail"]
    assert ending(toy, job) == ending(toy, start(toy, "1")) == "done"


def test_a_job_that_keeps_killing_its_worker_fails(tmp_path):
    with Toy("toy", tmp_path, job_slots=0, max_recoveries=1) as toy:
        job = start(toy, "crash")
        for _ in range(2):
            assert toy.start_worker(job_slots=1).wait() == 9
        toy.start_worker(job_slots=1)
        assert "lost its worker too often" in ending(toy, job)
