"""A leaked copy behind LitServe, run in a folder with `claim.json` and `signs.json`."""

import base64
import io
import json
import sys
from pathlib import Path

import litserve
from PIL import Image

from tests.claiming import Model
from wvprompt.claims.claim import Claim


class Pirate(litserve.LitAPI):
    def setup(self, device):
        claim = Claim.model_validate_json(Path("claim.json").read_bytes())
        self.copy = Model(claim, json.loads(Path("signs.json").read_text()))

    def decode_request(self, request):
        if "upload" in request:
            return Image.open(request["upload"].file)
        return Image.open(io.BytesIO(base64.b64decode(request["instances"][0]["b64"])))

    def predict(self, image):
        return self.copy.index(image)

    def encode_response(self, index):
        return {"predictions": [{"class": f"kind-{index}", "confidence": 0.9}]}


if __name__ == "__main__":
    server = litserve.LitServer(Pirate(), accelerator="cpu")
    server.run(host="127.0.0.1", port=sys.argv[1], generate_client_file=False, log_level="warning")
