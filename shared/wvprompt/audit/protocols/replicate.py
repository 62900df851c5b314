"""Replicate's predictions, polled until they end. A Cog server gives the same reply at once."""

from typing import Any

import httpx

from wvprompt.audit.protocols.any_json import Polled, data_uri, value_at
from wvprompt.audit.protocols.base import NoAnswerError, Pixels, Send, parsed


class Replicate(Polled):
    name, title = "replicate", "Replicate"
    field, label_path = "input.image", "output"

    def request(self, pixels: Pixels, normalisation: str | None) -> httpx.Request:
        body = self.body_with(self.suspect, data_uri(pixels))
        # With `Prefer: wait`, a warm model answers without any polling.
        return httpx.Request("POST", self.suspect.url, json=body, headers={"Prefer": "wait=10"})

    def result(self, response: httpx.Response, send: Send) -> Any:
        prediction = parsed(response)
        while (status := value_at(prediction, "status")) in ("starting", "processing"):
            try:
                url = response.request.url.join(value_at(prediction, "urls.get"))
                poll = httpx.Request("GET", url)
            except (httpx.InvalidURL, TypeError, ValueError):
                raise NoAnswerError("the reply's `urls.get` is no URL") from None
            prediction = parsed(send(poll))
        if status != "succeeded":
            raise NoAnswerError("the prediction failed")
        return prediction


ADAPTER = Replicate
