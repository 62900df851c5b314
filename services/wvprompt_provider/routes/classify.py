"""`/classify`: the route by which clients get labels."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request

from wvprompt.schemas.provider import ClassifyQuery, EncodedImages, Label, Labels
from wvprompt_provider import encoded
from wvprompt_provider.parts import Client, Provider
from wvprompt_provider.uploads import body_schema, held_upload

router = APIRouter(tags=["tasks"])

_JSON = {"schema": EncodedImages.model_json_schema(), "example": {"image": "iVBORw0KGgo..."}}


@router.post("/classify", openapi_extra=body_schema({"application/json": _JSON}))
async def classify(
    query: Annotated[ClassifyQuery, Query()], request: Request, provider: Provider, caller: Client
) -> Label | Labels:
    """Label an image, sent as a multipart file of any name, as the raw body, or in JSON.

    Several files, a part named `files`, or `images` in JSON give `labels`, in the order sent.
    """
    classifier = provider.classifier
    classifier.waiting_images.check(caller.account_id)
    async with held_upload(request, caller, provider.waiting_bytes) as upload:
        files, several = upload.files, upload.several
        if upload.raw and encoded.is_json(files[0]):
            read = partial(encoded.read_images, files[0])
            files, several = await classifier.decoders.run(caller.account_id, read)
        labels, _version = await classifier.classify(caller, query.task, files)
    return Labels(labels=labels) if several else Label(label=labels[0])
