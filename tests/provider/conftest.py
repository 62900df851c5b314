import numpy as np
import pytest
import torch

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
def tiles():
    return random_prompt([f"forêt {index}" for index in range(50)])


@pytest.fixture(scope="package")
def pictures(tiles):
    """24 tiles of real photographs, as PNG files. None is a near-tie, which rounding may tip."""
    from sklearn.datasets import load_sample_images

    files = [
        encode_png(np.ascontiguousarray(photo[top : top + 96, left : left + 128]))
        for photo in load_sample_images().images
        for top in (0, 100, 200, 300)
        for left in (0, 125, 250, 375, 500)
    ]
    best, second = _scores(tiles, files).topk(2).values.T
    return [files[place] for place in (best - second).topk(24).indices]


@pytest.fixture(scope="package")
def labelled(server, tiles, pictures):
    """The library's labels for `pictures`, from the prompt that the server has as "tiles"."""
    ProviderClient(server.url, server.key).publish("tiles", tiles.to_bytes())
    labels = [tiles.header.classes[place] for place in _scores(tiles, pictures).argmax(1)]
    assert len(set(labels)) > 3
    return labels


@torch.no_grad()
def _scores(file, pictures):
    return Prompt(file)(np.stack([file.header.geometry.prepare(data) for data in pictures]))
