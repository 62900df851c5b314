"""Jobs that give marks to an uploaded model. The uploads are kept only until the job ends."""

import tempfile
import zipfile
import zlib
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO

from wvprompt.errors import InvalidInputError, NotFoundError, TooLargeError
from wvprompt.files import size
from wvprompt.formats.backbone_folders import MODEL_FILES
from wvprompt.formats.backbone_names import resolve
from wvprompt.formats.prompt_file import MAX_BYTES, PromptFile
from wvprompt.pipeline.planning import plan_recipe
from wvprompt.pipeline.protecting import image_files, labelled_by
from wvprompt.schemas.developer import Job, ProtectRequest
from wvprompt.server.http.idempotency import IdempotencyKey
from wvprompt.server.store import trash
from wvprompt_developer.account import Account
from wvprompt_developer.datasets import as_an_upload, copy_upload
from wvprompt_developer.jobs import folder_of, job_view, queue_job
from wvprompt_developer.running import Run
from wvprompt_developer.settings import Settings
from wvprompt_developer.tables import JobRow
from wvprompt_developer.training import make_prompt

_MOST_UNPACKED = 3 * MAX_BYTES  # Room for a model that is saved in two formats.
_MOST_ENTRIES = 1000
_MARKS = {"code_bits", "code_strength", "licence_cap"}


def start_protecting(
    account: Account,
    name: str,
    model: IO[bytes],
    images: IO[bytes],
    request: ProtectRequest,
    once: IdempotencyKey,
) -> Job:
    """Store the uploads and queue the job. The model is read now, to refuse a bad one at once."""
    context, settings = account.context, account.context.settings
    settings.scratch_folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=settings.scratch_folder) as scratch:
        upload, archive = Path(scratch, "model"), Path(scratch, "images")
        digests = [copy_upload(model, upload), copy_upload(images, archive)]
        job_id = once.id_for(f"{digests} {name} {request.model_dump_json()}")
        with suppress(NotFoundError):  # A repeated request finds what it made before.
            return job_view(context, account.get(JobRow, job_id))
        with as_an_upload(archive):
            image_files(archive)
        file = _read(settings, _unpacked(upload), request)
        recipe = plan_recipe(None, request.model_dump(include=_MARKS), file)
        trash.expect(context, folder := folder_of(job_id), JobRow, job_id)
        context.put_encrypted(f"{folder}/model", file.to_bytes())
        with archive.open("rb") as stream:
            context.storage.put(f"{folder}/images", stream)
    return queue_job(account, JobRow(id=job_id, kind="protect", name=name), recipe)


def run_protecting(run: Run) -> Generator[None]:
    """Mark the uploaded model as if it were a prompt, with its own predictions as the labels."""
    folder = folder_of(run.job.id)
    model = PromptFile.from_bytes(run.context.get_decrypted(f"{folder}/model"))
    with run.context.storage.local(f"{folder}/images") as archive:
        dataset = labelled_by(model, image_files(archive), run.progress)
        run.warn(dataset.warnings)
        yield from make_prompt(run, dataset, model)


def _read(settings: Settings, path: Path, request: ProtectRequest) -> PromptFile:
    # These load torch, which no other route needs.
    from wvprompt.prompting.importing.answers import Answers
    from wvprompt.prompting.importing.models import read_model

    def allowed(base: str) -> str:
        """Resolve a base model that the operator allows. An upload cannot pick a local folder."""
        settings.check_backbone(base)
        return resolve(base)

    sizing = request.model_dump(include={"canvas", "fit", "mean", "std"})
    try:
        return read_model(path, Answers(request.base, request.classes or [], **sizing), allowed)
    except InvalidInputError as error:  # Keep this server's paths out of the message.
        raise InvalidInputError(str(error).replace(f"{path.parent}/", "")) from None


def _unpacked(upload: Path) -> Path:
    """Extract the zip's topmost folder with a config. Any other upload is taken as a state dict."""
    if not zipfile.is_zipfile(upload):
        return upload
    try:
        with zipfile.ZipFile(upload) as archive:
            if len(archive.infolist()) > _MOST_ENTRIES:
                raise TooLargeError(f"A model's zip can hold at most {_MOST_ENTRIES:,} files.")
            entries = {PurePosixPath(e.filename.replace("\\", "/")): e for e in archive.infolist()}
            homes = {p.parent for p in entries if p.name in ("config.json", "adapter_config.json")}
            if not homes:
                return upload  # What `torch.save` writes is a zip too.
            home = min(homes, key=lambda folder: len(folder.parts))
            if sum(len(folder.parts) == len(home.parts) for folder in homes) > 1:
                raise InvalidInputError("The zip holds several models. Send the folder of one.")
            wanted = {
                path.name: entry
                for path, entry in entries.items()
                if path.parent == home and MODEL_FILES.fullmatch(path.name)
            }
            return _extracted(archive, wanted, upload.with_name("the model"))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise InvalidInputError(f"The model's zip cannot be read: {error}") from error


def _extracted(archive: zipfile.ZipFile, wanted: dict[str, zipfile.ZipInfo], folder: Path) -> Path:
    if sum(entry.file_size for entry in wanted.values()) > _MOST_UNPACKED:
        raise TooLargeError(f"A model's zip can unpack to at most {size(_MOST_UNPACKED)}.")
    folder.mkdir()
    for name, entry in wanted.items():
        # With other compression methods, zipfile does not limit how far one read expands.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InvalidInputError("The zip is not compressed with Deflate. Make it again so.")
        with archive.open(entry) as stream:
            copy_upload(stream, folder / name)
    return folder
