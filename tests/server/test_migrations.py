from importlib import import_module

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from tests.servers import backends
from wvprompt.errors import ConflictError
from wvprompt.server.store import tables
from wvprompt.server.store.context import Context
from wvprompt_cli.services import Service, load_settings


@pytest.mark.parametrize("service", Service)
def test_the_migrations_build_the_tables_that_the_code_uses(service, tmp_path):
    db = Context(load_settings(service, home=tmp_path, **backends())).db
    own = import_module(f"wvprompt_{service}.tables")
    with db.read() as session:
        database = MigrationContext.configure(session.connection())
        assert compare_metadata(database, [tables.Table.metadata, own.Table.metadata]) == []


def test_a_database_from_a_newer_release_is_left_alone(context):
    with context.db.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = 'service_9999'"))
    with pytest.raises(ConflictError, match="newer wvprompt"):
        Context(context.settings)
