import pytest
import timm

from tests.archives import write_folder
from tests.developer.tiny import TINY, checkpoint_often, digit_files
from tests.factories import TINY_VIT
from tests.servers import Server
from wvprompt.client.developer import DeveloperClient


@pytest.fixture(scope="package")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("developer")


@pytest.fixture(scope="package")
def verifier(home):
    with Server("verifier", home, allow_outgoing="127.0.0.0/8") as server:
        yield server


@pytest.fixture(scope="package")
def provider(home):
    """Any other runtime takes seconds to compile each backbone, and gives the same labels."""
    with Server("provider", home, backbones=f"rn18,{TINY_VIT}", runtime="torch") as server:
        yield server


@pytest.fixture(scope="package")
def small_vit(home):
    """The folder of a real transformer's first blocks, which are quicker than all twelve."""
    model = timm.create_model(TINY_VIT, pretrained=True, img_size=32, num_classes=3)
    model.blocks = model.blocks[:6]
    folder, arguments = home / "small-vit", {"depth": 6}
    timm.models.save_for_hf(model, folder, model_args=arguments, safe_serialization=True)
    return folder


@pytest.fixture(scope="package")
def server(home, small_vit):
    settings = {"backbones": f"rn18,{TINY_VIT},{small_vit}", "turn_seconds": 4}
    server = Server("developer", home, allow_outgoing="127.0.0.0/8", **settings)
    server.prepare = checkpoint_often
    with server:
        yield server


@pytest.fixture(scope="package")
def client(server):
    with DeveloperClient(server.url, server.key) as client:
        yield client


@pytest.fixture(scope="package")
def dataset(client, home):
    return client.add_dataset(write_folder(home / "three digits", digit_files()))


@pytest.fixture(scope="package")
def prompt(client, dataset):
    return client.wait(client.start_job(dataset.id, **TINY).id)
