"""An audit's protocols, spoken to the real provider."""

import time

import numpy as np
import pytest

from wvprompt.audit.protocols import ADAPTERS
from wvprompt.audit.sender import Sender
from wvprompt.audit.suspect import Suspect
from wvprompt.images import decode


@pytest.mark.parametrize(
    ("path", "options"),
    [
        ("/classify?task=tiles", {}),
        ("/classify?task=tiles", {"protocol": "json", "encoding": "multipart"}),
        ("/v2/models/tiles/infer", {"protocol": "v2"}),
    ],
)
def test_each_protocol_gets_the_prompts_own_labels(server, pictures, labelled, path, options):
    headers = {"Authorization": f"Bearer {server.key}"}
    suspect = Suspect(url=server.url + path, headers=headers, **options)
    limits = {"rate": 1000, "deadline": time.time() + 600}
    sender = Sender(server.http, suspect, spend=lambda: None, hold=lambda _: None, **limits)
    kind = ADAPTERS[suspect.protocol]
    description = kind.describe(suspect, sender.get)
    assert description.get("binary", False) == (suspect.protocol == "v2")
    adapter = kind(suspect, description)
    requests = [adapter.request(np.asarray(decode(data)), None) for data in pictures[:8]]
    assert [sender.ask(request, adapter.label) for request in requests] == labelled[:8]
