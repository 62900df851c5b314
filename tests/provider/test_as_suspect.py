"""An audit's protocols, spoken to the real provider."""

import time
from functools import partial

import numpy as np
import pytest

from wvprompt.audit.asking import adapter_for
from wvprompt.audit.journal import Asked, Journal
from wvprompt.audit.sender import Sender
from wvprompt.audit.suspect import Suspect
from wvprompt.claims.plan import Query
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
    sender = Sender(server.http, suspect, Journal(100), rate=1000, deadline=time.time() + 600)
    adapter = adapter_for(sender)
    assert sender.journal.description.get("binary", False) == (suspect.protocol == "v2")
    requests = [adapter.request(np.asarray(decode(data)), None) for data in pictures[:8]]
    talks = [partial(adapter.ask, request) for request in requests]
    assert [sender.ask(talk, Asked("plain", Query("clean", 0))) for talk in talks] == labelled[:8]
