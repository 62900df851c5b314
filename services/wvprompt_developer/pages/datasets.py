"""The list of datasets, uploading one, and the page of one."""

from fastapi import APIRouter, Request, Response

from wvprompt.errors import InvalidInputError
from wvprompt.formats.dataset_options import LAYOUTS, DatasetOptions
from wvprompt.prompting.datasets import AmbiguousDatasetError
from wvprompt.schemas.datasets import NamedDatasetRequest
from wvprompt.server.http.idempotency import Idempotency
from wvprompt.server.store.paging import PagingQuery
from wvprompt.server.web.forms import Fields, OneFile, parse
from wvprompt.server.web.rendering import go_to, render
from wvprompt_developer.pages.words import backbone_title
from wvprompt_developer.routes import datasets as api
from wvprompt_developer.routes.common import Me

router = APIRouter(prefix="/ui/datasets")
router.get("/{dataset_id}/samples/{number}")(api.get_sample)


@router.get("")
def list_datasets(request: Request, account: Me, paging: PagingQuery) -> Response:
    listed, limit = api.list_datasets(account, paging), account.context.settings.max_upload_bytes
    return render(request, "datasets.html", datasets=listed, limit=limit, layouts=LAYOUTS)


@router.post("")
async def upload(file: OneFile, fields: Fields, account: Me, once: Idempotency) -> Response:
    options = parse(DatasetOptions, {k: fields.get(k) for k in DatasetOptions.model_fields})
    try:
        dataset = await api.add_dataset(file, account, once, **dict(options))
    except AmbiguousDatasetError as error:
        said = error.explain(lambda name, value: f"{name.replace('_', ' ')} {value!r}")
        raise InvalidInputError(said) from None
    return go_to(f"/ui/datasets/{dataset.id}")


@router.post("/named")
async def add_named(fields: Fields, account: Me, once: Idempotency) -> Response:
    dataset = await api.add_named_dataset(parse(NamedDatasetRequest, fields), account, once)
    return go_to(f"/ui/datasets/{dataset.id}")


@router.get("/{dataset_id}")
def show_dataset(dataset_id: str, request: Request, account: Me) -> Response:
    dataset, needs = api.get_dataset(dataset_id, account), api.get_needs(dataset_id, account)
    backbones = [(name, backbone_title(name)) for name in account.context.settings.backbones]
    return render(request, "dataset.html", dataset=dataset, needs=needs, backbones=backbones)


@router.post("/{dataset_id}/delete")
def delete_dataset(dataset_id: str, account: Me) -> Response:
    api.delete_dataset(dataset_id, account)
    return go_to("/ui/datasets")
