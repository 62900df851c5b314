import numpy as np
import pytest
import torch

from wvprompt.training import steering
from wvprompt.training.steering import Steering

VALUES, CPU = 2000, torch.device("cpu")


def gradients(random, count, directions):
    """Along a few directions, in values of very different sizes."""
    return torch.randn(count, len(directions), generator=random) @ directions


@pytest.fixture
def random():
    return torch.Generator().manual_seed(0)


@pytest.fixture
def sizes():
    return torch.logspace(-1, 1, VALUES)


def test_a_steered_step_moves_the_triggers_and_hardly_the_clean_images(random, sizes):
    needed, own = (torch.randn(count, VALUES, generator=random) * sizes for count in (20, 1))
    seal, steer = own[0] + needed[0], Steering(VALUES, CPU)
    for _ in range(20):  # More than it remembers.
        steered = steer.steered(seal, gradients(random, 16, needed))
    unseen = gradients(random, 50, needed)
    plain, step = seal / sizes, steered / sizes  # As Adam would take them.
    assert (unseen @ step).norm() < 0.1 * (unseen @ plain).norm()
    assert own @ step > 0.9 * (own @ plain)


def test_it_resumes_to_the_bit_and_a_large_prompt_remembers_fewer_images(random, monkeypatch):
    monkeypatch.setattr(steering, "MAX_VALUES", 10 * VALUES)
    first, second = Steering(VALUES, CPU), Steering(VALUES, CPU)
    rows = torch.randn(3, 17, VALUES, generator=random)
    first.steered(rows[0, 0], rows[0, 1:8])
    second.restore(first.state())
    for step in rows[1:]:
        assert torch.equal(first.steered(step[0], step[1:]), second.steered(step[0], step[1:]))
    assert first.state()["directions"].shape == (10, VALUES)


def test_images_with_no_gradient_change_nothing(random):
    steer, seal = Steering(VALUES, CPU), torch.randn(VALUES, generator=random)
    for _ in range(2):
        assert torch.equal(steer.steered(seal, torch.zeros(16, VALUES)), seal)


def test_drifts_lie_where_fine_tuning_would_move_the_prompt(random):
    needed, steer = torch.randn(20, VALUES, generator=random), Steering(VALUES, CPU)
    assert not steer.drifts(2, np.random.default_rng(0)).any()
    for _ in range(8):
        steer.steered(needed[0], gradients(random, 16, needed))
    drifts = steer.drifts(8, np.random.default_rng(0))
    assert drifts.square().mean(1).tolist() == pytest.approx([1] * 8, rel=1e-4)
    anywhere = torch.randn(8, VALUES, generator=random)
    assert (drifts @ needed.T).norm() > 5 * (anywhere @ needed.T).norm()
