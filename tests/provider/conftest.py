import numpy as np
import pytest

from tests.factories import random_prompt
from tests.servers import Server
from wvprompt.client.provider import ProviderClient
from wvprompt.images import encode_png
from wvprompt.prompting.prompt import Prompt


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with Server("provider", tmp_path_factory.mktemp("provider"), backbones="rn18") as server:
        yield server


@pytest.fixture
def client(server):
    with ProviderClient(server.url, server.key, retries=0) as client:
        yield client


@pytest.fixture(scope="package")
def pictures():
    """Real photographs, cut into tiles, as PNG files."""
    from sklearn.datasets import load_sample_images

    return [
        encode_png(np.ascontiguousarray(photo[top : top + 96, left : left + 128]))
        for photo in load_sample_images().images
        for top in (0, 150, 300)
        for left in (0, 170, 340, 500)
    ]


@pytest.fixture(scope="package")
def labelled(server, pictures):
    """The library's labels for `pictures`, from the prompt that the server has as "tiles"."""
    file = random_prompt([f"forêt {index}" for index in range(50)])
    ProviderClient(server.url, server.key).publish("tiles", file.to_bytes())
    prompt = Prompt(file)
    labels = prompt.classify(np.stack([prompt.geometry.prepare(data) for data in pictures]))
    assert len(set(labels)) > 3
    return labels
