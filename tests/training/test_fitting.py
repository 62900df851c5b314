import zipfile

import numpy as np
import pytest

from tests.training.test_trainer import trainer
from wvprompt.claims.trigger import Trigger
from wvprompt.images import encode_png
from wvprompt.prompting.datasets import open_dataset
from wvprompt.training import fitting, metrics


def test_a_dataset_too_large_to_keep_still_teaches_the_trigger(digits, monkeypatch):
    monkeypatch.setattr(fitting, "MAX_KEPT_LOGITS", 400 * 1000)
    job, updates = trainer(digits, Trigger.public(), images=800, mapping="linear", canvas=64), []
    job.fit_mapping(updates.append)
    assert 300 < updates[-1].total < 400
    assert metrics.dacc(job.prompt, job.val) > 0.7
    assert metrics.wsr(job.prompt, job.val, job.trigger) > 0.7


@pytest.mark.parametrize(("axis", "mirrors_help"), [(0, True), (1, False)])
def test_mirrored_images_are_used_only_where_they_keep_their_class(tmp_path, axis, mirrors_help):
    random = np.random.default_rng(0)
    with zipfile.ZipFile(tmp_path / "halves.zip", "w") as archive:
        for number in range(120):
            # The bright half is above or below for axis 0, and left or right for axis 1.
            image = random.integers(128, size=(32, 32, 3), dtype=np.uint8)
            np.split(image, 2, axis)[number % 2][:] += 127
            archive.writestr(f"half-{number % 2}/{number}.png", encode_png(image))
    job = trainer(open_dataset(tmp_path / "halves.zip"), mapping="linear")
    job.fit_mapping()
    plain = job.prompt.weight.clone()
    job.fit_mapping(val=job.val)
    assert job.prompt.weight.equal(plain) != mirrors_help
    assert metrics.dacc(job.prompt, job.val) > 0.9
