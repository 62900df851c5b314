from contextlib import ExitStack

import pytest

from tests.archives import write_folder
from tests.cli.running import TINY, forking, settings, wvprompt
from tests.developer.tiny import digit_files
from wvprompt.client.verifier import VerifierClient
from wvprompt_cli.stack import running


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("cli")


@pytest.fixture(scope="package")
def data(folder):
    return write_folder(folder / "three digits", digit_files())


@pytest.fixture(scope="package")
def training(folder, data):
    return wvprompt("train", data, "--out", folder / "own.safetensors", *settings(TINY), "--json")


@pytest.fixture(scope="package")
def prompt(folder, training):
    assert training.code == 0, training.err
    return folder / "own.safetensors"


@pytest.fixture(scope="package")
def services(folder):
    with ExitStack() as cleanup:
        with forking():
            stack = cleanup.enter_context(running(folder / "home"))
        yield stack


@pytest.fixture(autouse=True)
def no_services(monkeypatch, tmp_path):
    """`train` looks for a verifier, and must never find that of whoever runs the tests."""
    monkeypatch.setenv("WVPROMPT_HOME", str(tmp_path / "no home"))
    monkeypatch.delenv("WVPROMPT_VERIFIER_URL", raising=False)


@pytest.fixture
def stack(services, monkeypatch):
    """The three services, where commands find them with no options."""
    monkeypatch.setenv("WVPROMPT_HOME", str(services.home))
    return services


@pytest.fixture
def verifier(stack):
    with VerifierClient(**dict(stack.access.verifier)) as client:
        yield client
