import signal

import pytest

from tests.servers import wait_until
from tests.service.toy import Toy


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    with Toy("toy", tmp_path_factory.mktemp("toy"), takeover_seconds=3, max_recoveries=2) as toy:
        yield toy


def start(toy, order):
    return toy.http.post("/jobs", params={"order": order}).raise_for_status().json()


def steps(toy, job):
    """The (count, process id) of every step done so far."""
    names = [key.rpartition("/")[2] for key in toy.context.storage.keys(f"steps/{job}")]
    return [tuple(map(int, name.split("-"))) for name in names]


def ending(toy, job):
    wait_until(lambda: f"ended/{job}" in toy.context.storage.keys("ended"))
    return toy.context.storage.get(f"ended/{job}").decode()


def test_a_job_runs_each_step_once(toy):
    job = start(toy, "3")
    assert ending(toy, job) == "done"
    assert [count for count, _ in steps(toy, job)] == [0, 1, 2]


def test_a_refusal_ends_the_job_with_its_message(toy):
    assert ending(toy, start(toy, "refuse")) == "No good."


def test_a_bug_ends_the_job_and_is_logged(toy):
    assert "fault in the service" in ending(toy, start(toy, "not a number"))
    assert "invalid literal" in toy.log.read_text()


def test_a_job_whose_process_died_before_enqueueing_it_still_runs(toy):
    toy.context.storage.put("jobs/orphan", b"1")
    assert ending(toy, "orphan") == "done"


@pytest.mark.parametrize("end", [Toy.kill, Toy.stop])
def test_a_job_resumes_from_its_checkpoint_after_a_restart(toy, end):
    job = start(toy, "30")
    wait_until(lambda: len(steps(toy, job)) >= 2)
    end(toy)
    toy.start()
    assert ending(toy, job) == "done"
    assert [count for count, _ in steps(toy, job)] == list(range(30))
    assert len({process for _, process in steps(toy, job)}) == 2


def test_a_worker_takes_over_from_one_that_is_silent_and_shuts_it_out(tmp_path):
    with Toy("toy", tmp_path, job_slots=0, takeover_seconds=2) as toy:
        first = toy.start_worker(job_slots=1)
        job = start(toy, "30")
        wait_until(lambda: steps(toy, job))
        first.send_signal(signal.SIGSTOP)
        before = len(steps(toy, job))
        second = toy.start_worker(job_slots=1)
        wait_until(lambda: any(process == second.pid for _, process in steps(toy, job)))
        first.send_signal(signal.SIGCONT)

        assert ending(toy, job) == "done"
        processes = [process for _, process in steps(toy, job)]
        assert set(processes) == {first.pid, second.pid}
        assert processes.count(first.pid) <= before + 1


def test_a_job_that_keeps_killing_its_worker_fails(tmp_path):
    with Toy("toy", tmp_path, job_slots=0, max_recoveries=1) as toy:
        job = start(toy, "crash")
        for _ in range(2):
            assert toy.start_worker(job_slots=1).wait() == 9
        toy.start_worker(job_slots=1)
        assert "lost its worker too often" in ending(toy, job)
