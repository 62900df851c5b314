"""A leaked copy as a stock KServe model, which declares no inputs. It speaks v1 and v2."""

import base64
import os
import socket

from kserve import InferOutput, InferRequest, InferResponse, Model, ModelServer
from kserve.protocol.rest.server import RESTServer
from kserve.utils.numpy_codec import from_np_dtype

from tests.verifier.pirates.stolen import COPY, batch_scores, opened


class Pirate(Model):
    def predict(self, payload, headers=None):
        if not isinstance(payload, InferRequest):
            image = opened(base64.b64decode(payload["instances"][0]["image"]["b64"]))
            return {"predictions": [[COPY.index(image), 3, 4]]}
        (tensor,) = payload.inputs
        scores = batch_scores(tensor.as_numpy())
        output = InferOutput("scores", list(scores.shape), from_np_dtype(scores.dtype), scores)
        binary = payload.use_binary_outputs
        return InferResponse(payload.id, self.name, [output], use_binary_outputs=binary)


if __name__ == "__main__":
    model, server = Pirate("land"), ModelServer()
    model.ready = True
    server.register_model(model)
    # `server.start` would listen on every address.
    port = int(os.environ["PORT"])
    parts = (server.dataplane, server.model_repository_extension)
    listener = socket.create_server(("127.0.0.1", port))
    # asyncio sets this only on a socket that it made. Without it, each reply waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    RESTServer("kserve.model_server:app", *parts, port).run([listener])
