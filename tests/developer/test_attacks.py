import pytest
from sqlalchemy import update

from tests.servers import wait_until
from wvprompt.client.developer import DeveloperClient
from wvprompt.errors import InvalidInputError, NotFoundError
from wvprompt_developer.tables import JobRow


def test_a_killed_table_goes_on_from_its_stored_rows(server, client, prompt):
    names = ["none", "drop-pixels", "quantise-8"]
    job = client.start_attacks(prompt.id, names)
    assert (job.kind, job.source, job.attacks) == ("attack", prompt.id, names)
    wait_until(lambda: client.job(job.id).table)
    server.kill()
    # No measurement gives this baseline, so it shows what was kept and what was measured again.
    with server.context.db.read() as session:
        first = session.get_one(JobRow, job.id).table[0] | {"from_nothing": 0.123}
    with server.context.db.write() as session:
        session.execute(update(JobRow).filter_by(id=job.id).values(table=[first]))
    server.start()

    table = client.wait_for_table(job.id)
    assert [row.attack for row in table] == names
    assert table[0].model_dump() == first
    assert {row.from_nothing for row in table} == {0.123}
    assert client.job(job.id).progress.fraction == 1


def test_what_cannot_run_is_refused_at_once(server, client, dataset, prompt, tmp_path):
    with pytest.raises(InvalidInputError, match="No attack is called 'prunes'"):
        client.start_attacks(prompt.id, ["prunes"])
    (tmp_path / "a.bundle").write_bytes(client.bundle(prompt.id))
    with DeveloperClient(server.url, server.new_key("attacker", "developer")) as other:
        uploaded = other.add_prompt(tmp_path / "a.bundle")
        with pytest.raises(InvalidInputError, match="name a `dataset`"):
            other.start_attacks(uploaded.id)
        with pytest.raises(NotFoundError, match="no dataset"):
            other.start_attacks(uploaded.id, dataset=dataset.id)
        with pytest.raises(NotFoundError, match="no prompt"):
            other.start_attacks(prompt.id)
        with pytest.raises(InvalidInputError, match="classes that the prompt does not"):
            other.start_attacks(uploaded.id, dataset=other.add_dataset("digits").id)
