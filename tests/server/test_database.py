import os
import shutil
import subprocess

import pytest
import sqlalchemy as sa

from tests.server.test_jobs import ending, start, steps
from tests.server.toy import Settings, Toy
from tests.servers import backends, free_port, is_free, wait_until
from wvprompt.server.store.backup import back_up
from wvprompt.server.store.database import Database

pytestmark = pytest.mark.skipif(
    "WVPROMPT_TEST_POSTGRES" not in os.environ, reason="needs PostgreSQL"
)


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ("-c statement_timeout=7s", ["1min", "7s"]),
        ("-c idle_in_transaction_session_timeout=9s", ["9s", "0"]),
    ],
)
def test_the_options_in_the_url_are_kept(options, shown):
    url = sa.make_url(backends()["database_url"]).update_query_dict({"options": options})
    db = Database(Settings(database_url=url.render_as_string(hide_password=False)))
    with db.read() as session:
        names = ("idle_in_transaction_session_timeout", "statement_timeout")
        assert [session.scalar(sa.text(f"SHOW {name}")) for name in names] == shown
    with db.snapshot() as session:
        assert session.scalar(sa.text("SHOW transaction_isolation")) == "repeatable read"
    db.engine.dispose()


@pytest.fixture(params=["session", "transaction"])
def pooled(request, tmp_path):
    """A new database, behind a real PgBouncer."""
    if not (program := shutil.which("pgbouncer")):
        pytest.skip("needs PgBouncer")
    url, port = sa.make_url(backends()["database_url"]), free_port()
    config = tmp_path / "pgbouncer.ini"
    config.write_text(
        f"[databases]\n* = host={url.host} port={url.port} user={url.username} "
        f"password={url.password}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n"
        f"unix_socket_dir =\nauth_type = any\npool_mode = {request.param}\n"
        "default_pool_size = 50\nserver_round_robin = 1\n"
        + ("user = nobody\n" if os.getuid() == 0 else "")
    )
    with subprocess.Popen([program, config]) as process:
        wait_until(lambda: not is_free(port) or process.poll() is not None)
        yield url.set(port=port).render_as_string(hide_password=False)
        process.kill()


def test_a_service_runs_jobs_and_is_backed_up_through_pgbouncer(pooled, tmp_path):
    with Toy("toy", tmp_path, database_url=pooled) as toy:
        job = start(toy, "12")
        assert {toy.http.get("/keys").status_code for _ in range(30)} == {200}
        assert ending(toy, job) == "done"
        assert len(steps(toy, job)) == 12
        assert back_up(toy.context.settings, tmp_path / "backup.zip").rows
        assert '"level": "error"' not in toy.log.read_text()
