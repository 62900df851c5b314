import asyncio
import gc
import weakref

import pytest

from tests.factories import random_prompt
from wvprompt.errors import UnavailableError
from wvprompt.server.store.context import Context
from wvprompt.server.store.keys import Caller
from wvprompt.server.store.tables import new_id
from wvprompt_provider.loader import Loader
from wvprompt_provider.settings import Settings
from wvprompt_provider.tasks import Tasks


@pytest.fixture
def context(tmp_path):
    return Context(Settings(home=tmp_path, prompt_cache_mb=1))


@pytest.fixture
def loader(context):
    return Loader(context)


@pytest.fixture
def load(context, loader):
    """Publishes a prompt of 400 kB, and returns a weak reference to what the loader loads."""
    data = random_prompt([str(index) for index in range(100)], mapping="linear").to_bytes()

    def load(task):
        Tasks(context, loader).publish(Caller("", "a", "a", frozenset()), task, data, new_id())
        return weakref.ref(asyncio.run(loader.prompt_for(task)))

    return load


def in_memory(references):
    gc.collect()
    return [reference() is not None for reference in references]


def test_the_least_used_prompt_leaves_memory_and_comes_back_on_demand(loader, load):
    references = [load("a"), load("b")]
    asyncio.run(loader.prompt_for("a"))
    references.append(load("c"))
    assert in_memory(references) == [True, False, True]
    assert len(asyncio.run(loader.prompt_for("b")).classes) == 100


def test_a_replaced_version_leaves_memory(load):
    assert in_memory([load("a"), load("a")]) == [False, True]


def test_a_lost_file_is_not_reported_as_a_missing_task(context, load):
    load("a")
    context.storage.delete("prompts")
    with pytest.raises(UnavailableError, match="not in storage"):
        asyncio.run(Loader(context).prompt_for("a"))
