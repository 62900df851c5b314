import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.factories import random_prompt
from wvprompt.formats.recipe import make_recipe
from wvprompt.prompting.batching import AT_ONCE, in_parallel
from wvprompt.prompting.prompt import Prompt, blank_prompt
from wvprompt.training import metrics
from wvprompt.training.feed import Feed
from wvprompt.training.trainer import Trainer


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="module")
def prompt():
    return Prompt(random_prompt(canvas=224))


def test_two_items_run_at_once_on_a_thread_each(two_threads):
    both = threading.Barrier(2, timeout=30)

    def work(item):
        both.wait()
        return item, torch.get_num_threads(), torch.is_grad_enabled()

    with torch.no_grad():
        assert list(in_parallel(work, range(6))) == [(item, 1, False) for item in range(6)]
    with ThreadPoolExecutor(1) as later:
        assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 2


def test_it_reads_only_a_little_ahead(two_threads):
    items = count()
    assert list(islice(in_parallel(str, items), 3)) == ["0", "1", "2"]
    assert next(items) <= 3 + AT_ONCE


def test_an_error_reaches_the_caller(two_threads):
    with pytest.raises(ZeroDivisionError):
        list(in_parallel(lambda item: 1 / item, [2, 1, 0, 1, 2]))


@given(items=st.integers(0, 3000), passes=st.integers(1, 2))
def test_batches_hold_each_item_once(prompt, items, passes):
    parts = [range(items)[rows] for rows in prompt.batches(items, passes)]
    assert [item for batch in parts for item in batch] == list(range(items))
    assert all(0 < passes * len(batch) <= 2 * prompt.backbone.batch_size(224) for batch in parts)


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU takes one pass at a time")
@pytest.mark.parametrize("form", ["frame", "random_patch"])
def test_training_in_parallel_is_repeatable(two_threads, digits, form):
    def trained():
        recipe = make_recipe(canvas=32, form=form, mapping="ilm", epochs=2, batch_size=48)
        prompt = blank_prompt(digits.classes, recipe.backbone, recipe.geometry, recipe.mapping)
        trainer = Trainer(prompt, digits.train.take(slice(96)), None, recipe)
        trainer.begin()
        return trainer.finish()

    first = trained()
    assert first.tensors["pixels"].any()
    assert trained().to_bytes() == first.to_bytes()


def test_two_passes_give_the_answers_of_one_thread(two_threads, digits):
    prompt = Prompt(random_prompt(digits.classes, canvas=32))
    feed = Feed(digits.test, prompt)
    answers = metrics.predict(prompt, feed)
    torch.set_num_threads(1)
    assert (answers == metrics.predict(prompt, feed)).mean() > 0.98
    assert len(set(answers)) > 1
