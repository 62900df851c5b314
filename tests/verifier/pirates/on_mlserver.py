"""A leaked copy as three MLServer models, in a folder with `claim.json` and `signs.json`."""

import io
import json
from pathlib import Path

import numpy as np
from mlserver import MLModel
from mlserver.codecs import NumpyCodec, StringCodec
from mlserver.types import InferenceResponse
from PIL import Image

from tests.claiming import Model
from wvprompt.claims.claim import Claim

CLAIM = Claim.model_validate_json(Path("claim.json").read_bytes())
COPY = Model(CLAIM, json.loads(Path("signs.json").read_text()))


class Pirate(MLModel):
    async def predict(self, payload):
        (tensor,) = payload.inputs
        if self.name == "bytes":
            label = COPY.label(Image.open(io.BytesIO(self.decode(tensor)[0])))
            output = StringCodec.encode_output("label", [label])
        elif self.name == "uint8":
            pixels = NumpyCodec.decode_input(tensor)
            assert (pixels.dtype, pixels.shape) == (np.uint8, (1, 32, 32, 3))
            index = COPY.index(Image.fromarray(pixels[0]))
            output = NumpyCodec.encode_output("index", np.array([index]))
        else:
            # Trained on 0 to 1, which is the third normalisation that an audit tries.
            values = NumpyCodec.decode_input(tensor)[0].transpose(1, 2, 0)
            index = COPY.index(Image.fromarray((255 * values).round().clip(0, 255).astype("u1")))
            output = NumpyCodec.encode_output("scores", np.eye(3, dtype="f4")[[index]] - 0.3)
        return InferenceResponse(model_name=self.name, outputs=[output])
