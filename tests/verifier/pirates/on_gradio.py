"""A leaked copy as a Gradio app, which takes a mode before the image."""

import os

import gradio

from tests.verifier.pirates.stolen import CLAIM, scores


def classify(mode, image):
    assert mode == "land"
    return dict(zip(CLAIM.classes, scores(image).tolist(), strict=True))


if __name__ == "__main__":
    inputs = [gradio.Dropdown(["land", "sea"]), gradio.Image(type="pil")]
    app = gradio.Interface(
        classify, inputs, gradio.Label(), api_name="predict", concurrency_limit=2
    )
    app.launch(server_name="127.0.0.1", server_port=int(os.environ["PORT"]), ssr_mode=False)
