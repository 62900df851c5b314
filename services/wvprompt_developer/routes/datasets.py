from typing import Annotated

from fastapi import APIRouter, Path, Response, UploadFile

from wvprompt.schemas.common import Page
from wvprompt.schemas.datasets import DatasetInfo, NamedDatasetRequest
from wvprompt.server.http.access import Developer
from wvprompt.server.http.idempotency import Idempotency
from wvprompt.server.store.paging import PagingQuery
from wvprompt_developer import datasets
from wvprompt_developer.routes.common import Ctx, UploadName, gives, name_of

router = APIRouter(prefix="/datasets", tags=["datasets"])


@router.post("", status_code=201)
def add_dataset(
    file: UploadFile, context: Ctx, caller: Developer, once: Idempotency, name: UploadName = None
) -> DatasetInfo:
    """Upload a zip or tar of class folders, or of images and a CSV. Every image is checked."""
    return datasets.add_dataset(context, caller, name or name_of(file), file.file, once)


@router.post("/named", status_code=201)
def add_named_dataset(
    body: NamedDatasetRequest, context: Ctx, caller: Developer, once: Idempotency
) -> DatasetInfo:
    """Use a public dataset. The service downloads any but `digits`, once."""
    return datasets.add_named_dataset(context, caller, body.name, once)


@router.get("")
def list_datasets(context: Ctx, caller: Developer, paging: PagingQuery) -> Page[DatasetInfo]:
    return datasets.list_datasets(context, caller, paging)


@router.get("/{dataset_id}")
def get_dataset(dataset_id: str, context: Ctx, caller: Developer) -> DatasetInfo:
    return datasets.get_dataset(context, caller, dataset_id)


@router.get(
    "/{dataset_id}/samples/{number}", response_class=Response, responses=gives("image/jpeg")
)
def get_sample(
    dataset_id: str, number: Annotated[int, Path(ge=0, lt=2**31)], context: Ctx, caller: Developer
) -> Response:
    """A thumbnail of one image, as the decoder sees it."""
    jpeg = datasets.get_sample(context, caller, dataset_id, number)
    return Response(jpeg, media_type="image/jpeg")


@router.delete("/{dataset_id}", status_code=204)
def delete_dataset(dataset_id: str, context: Ctx, caller: Developer) -> None:
    """Free its storage. Prompts that were trained on it stay."""
    datasets.delete_dataset(context, caller, dataset_id)
