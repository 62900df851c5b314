"""Download every licensee's copy of a prompt, as one zip."""

import io
import zipfile
from collections.abc import Iterator

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse

from wvprompt.files import file_name
from wvprompt_developer import copies
from wvprompt_developer.pools import CALLS
from wvprompt_developer.receipts import known_licences
from wvprompt_developer.routes.common import PromptWithCode

router = APIRouter()


@router.post("/ui/prompts/{prompt_id}/download-all")
@CALLS.runs
def download_all(prompt: PromptWithCode) -> Response:
    """Zip the copies that are ready, and list the others, which could take hours to make."""
    known = known_licences(prompt).values()

    def files() -> Iterator[tuple[str, bytes]]:
        missing = []
        for licence in (each for each in known if each.status == "active"):
            is_current = licence.claim == prompt.row.claim_id  # Not drawn by an earlier verifier.
            if is_current and copies.copy_state(prompt, licence).ready:
                name = [prompt.row.name, licence.licensee, str(licence.serial)]
                yield file_name(name, "safetensors"), copies.get_copy(prompt, licence).to_bytes()
            else:
                missing.append(licence.licensee)
        if missing:
            yield "copies-not-made-yet.txt", "\n".join(missing).encode("utf-8-sig")

    headers = {"Content-Disposition": 'attachment; filename="copies.zip"'}
    return StreamingResponse(_zipped(files()), headers=headers, media_type="application/zip")


class _Stream(io.BytesIO):
    def tell(self) -> int:
        """Raise, so that `zipfile` treats the stream as unseekable and never goes back."""
        raise io.UnsupportedOperation


def _zipped(files: Iterator[tuple[str, bytes]]) -> Iterator[bytes]:
    """Stream a zip one file at a time, since a thousand copies would not fit in memory."""
    stream = _Stream()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, data in files:
            archive.writestr(name, data)
            yield stream.getvalue()
            stream.seek(0)
            stream.truncate()
    yield stream.getvalue()
