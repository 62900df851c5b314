from typing import Annotated

from fastapi import APIRouter, Form, Path, Response
from sqlalchemy import select

from wvprompt.errors import ConflictError, NotFoundError
from wvprompt.formats.dataset_options import Column, DatasetOptions, Layout
from wvprompt.schemas.common import Page
from wvprompt.schemas.datasets import DatasetInfo, DatasetNeeds, NamedDatasetRequest
from wvprompt.schemas.developer import UNFINISHED
from wvprompt.server.http.idempotency import Idempotency
from wvprompt.server.store import trash
from wvprompt.server.store.paging import PagingQuery
from wvprompt.server.web.forms import OneFile
from wvprompt_developer import datasets
from wvprompt_developer.pools import DATASET_CHECKS
from wvprompt_developer.routes.common import Me, UploadName, gives, name_of
from wvprompt_developer.tables import DatasetRow, JobRow, PromptRow, SampleRow

router = APIRouter(prefix="/datasets", tags=["datasets"])


@router.post("", status_code=201)
@DATASET_CHECKS.runs
def add_dataset(
    file: OneFile,
    account: Me,
    once: Idempotency,
    name: UploadName = None,
    layout: Annotated[Layout | None, Form(description="What gives the labels.")] = None,
    label_column: Annotated[Column | None, Form(description="A table's column of labels.")] = None,
    file_column: Annotated[Column | None, Form(description="A table's column of images.")] = None,
) -> DatasetInfo:
    """Upload a zip or tar of class folders or of images and tables, or a Parquet file.

    Every image is checked. If the labels can be read in two ways, the refusal shows both, with
    the field that picks each.
    """
    options = DatasetOptions(layout=layout, label_column=label_column, file_column=file_column)
    return datasets.add_upload(account, name or name_of(file), file.file, options, once)


@router.post("/named", status_code=201)
@DATASET_CHECKS.runs
def add_named_dataset(body: NamedDatasetRequest, account: Me, once: Idempotency) -> DatasetInfo:
    """Add a public dataset by name. The service downloads it once, unless it is `digits`."""
    return datasets.add_dataset(account, once.id_for(body.name), body.name, DatasetOptions(), None)


@router.get("")
def list_datasets(account: Me, paging: PagingQuery) -> Page[DatasetInfo]:
    return account.page(DatasetRow, paging, datasets.dataset_view)


@router.get("/{dataset_id}")
def get_dataset(dataset_id: str, account: Me) -> DatasetInfo:
    return datasets.dataset_view(account.get(DatasetRow, dataset_id))


@router.get(
    "/{dataset_id}/samples/{number}", response_class=Response, responses=gives("image/jpeg")
)
def get_sample(
    dataset_id: str, number: Annotated[int, Path(ge=0, lt=2**31)], account: Me
) -> Response:
    """A thumbnail of one image, as the decoder sees it."""
    with account.context.db.read() as session:
        account.find(session, DatasetRow, dataset_id)
        if (sample := session.get(SampleRow, (dataset_id, number))) is None:
            raise NotFoundError(f"This dataset has no sample {number}.")
    return Response(sample.jpeg, media_type="image/jpeg")


@router.get("/{dataset_id}/needs")
def get_needs(dataset_id: str, account: Me) -> DatasetNeeds:
    """The prompts that need this dataset. Check them before you delete it."""
    rows = account.rows(PromptRow, PromptRow.dataset_id == account.get(DatasetRow, dataset_id).id)
    return DatasetNeeds.model_validate({"prompts": rows}, from_attributes=True)


@router.delete("/{dataset_id}", response_model=DatasetNeeds, responses={204: {}})
def delete_dataset(dataset_id: str, account: Me) -> DatasetNeeds | Response:
    """Delete a dataset. The reply names the prompts that needed it, if any did."""
    needs, users = get_needs(dataset_id, account), select(JobRow).filter_by(dataset_id=dataset_id)
    with account.context.db.write() as session:
        row = account.find(session, DatasetRow, dataset_id, lock=True)
        if job := session.scalar(users.where(JobRow.status.in_(UNFINISHED))):
            raise ConflictError(
                f"The job {job.name!r} uses this dataset. Cancel it, or let it end."
            )
        session.delete(row)
        trash.discard(session, datasets.folder_of(dataset_id))
    trash.empty(account.context)
    return needs if needs.prompts else Response(status_code=204)
