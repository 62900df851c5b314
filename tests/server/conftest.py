import pytest

from tests.server.toy import Settings, Toy
from tests.servers import backends
from wvprompt.server.store.context import Context


@pytest.fixture(scope="package")
def toy(tmp_path_factory):
    with Toy("toy", tmp_path_factory.mktemp("toy"), outage_seconds=1) as toy:
        yield toy


@pytest.fixture
def context(tmp_path):
    context = Context(Settings(home=tmp_path, **backends()))
    yield context
    context.db.engine.dispose()
