"""
One prompt behind LitServe or mosec, on the stock model or on the provider's runtime.
`benchmarks.serving` starts these. torch is imported only in the workers.
"""

import base64
import json
import os
import sys
from pathlib import Path

PEER = json.loads(os.environ["PEER"])
WAIT_MS = 2  # For a batch to fill. Under load, requests are already waiting.


def load_model():
    """A function from image files to their labels."""
    import numpy as np
    import torch

    from wvprompt.backbones.backbone import pretrained
    from wvprompt.prompting.batching import use_threads
    from wvprompt.prompting.prompt import Prompt
    from wvprompt_provider.forward import label_batch
    from wvprompt_provider.runtimes import Runtimes

    prompt = Prompt.load(PEER["prompt"])
    prepare = prompt.geometry.prepare
    if PEER["model"] == "tuned":
        runtimes = Runtimes(prompt.backbone)
        runtimes.fast(prompt.geometry.canvas)
        use_threads(1)

        def classify(files):
            queries = [(prompt, prepare(file)) for file in files]
            return label_batch(runtimes, queries, alone=PEER["workers"] == 1)
    else:
        stock = pretrained(prompt.backbone.name).to(prompt.backbone.device)

        @torch.inference_mode()
        def classify(files):
            inputs = prompt.inputs(np.stack([prepare(file) for file in files])).contiguous()
            return [prompt.classes[i] for i in prompt.scores(stock(inputs)).argmax(1).tolist()]

    Path(f"{PEER['ready']}-{os.getpid()}").touch()
    return classify


def one_or_many(classify, given):
    """With a batch size of 1, both servers pass a bare item."""
    return classify(given) if isinstance(given, list) else classify([given])[0]


if PEER["server"] == "litserve":
    import litserve

    class Api(litserve.LitAPI):
        def setup(self, device):
            self.classify = load_model()

        def decode_request(self, request):
            return base64.b64decode(request["image"])

        def predict(self, files):
            return one_or_many(self.classify, files)

        def encode_response(self, label):
            return {"label": label}

    def serve():
        wait = WAIT_MS / 1000 if PEER["batch"] > 1 else 0
        api = Api(max_batch_size=PEER["batch"], batch_timeout=wait)
        server = litserve.LitServer(
            api, accelerator="cpu", workers_per_device=PEER["workers"], timeout=False
        )
        server.run("127.0.0.1", PEER["port"], 1, log_level="warning", generate_client_file=False)
else:
    import mosec

    class Worker(mosec.Worker):
        def __init__(self):
            self.classify = load_model()

        def deserialize(self, data):
            return data

        def serialize(self, data):
            return json.dumps({"label": data}).encode()

        def forward(self, data):
            return one_or_many(self.classify, data)

    def serve():
        sys.argv[1:] = ["--address", "127.0.0.1", "--port", str(PEER["port"]), "--timeout", "60000"]
        server = mosec.Server()
        server.append_worker(
            Worker, num=PEER["workers"], max_batch_size=PEER["batch"], max_wait_time=WAIT_MS
        )
        server.run()


if __name__ == "__main__":
    serve()
