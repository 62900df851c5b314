"""The client of the developer service."""

import json
import tempfile
import time
import zipfile
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import date
from pathlib import Path
from typing import IO, Any

import httpx

from wvprompt.attacks.row import Row
from wvprompt.client.base import BaseClient, segment
from wvprompt.errors import InvalidInputError, WvpromptError
from wvprompt.formats.backbone_folders import MODEL_FILES
from wvprompt.formats.dataset_options import Layout
from wvprompt.formats.recipe import RecipeName
from wvprompt.schemas.common import Page
from wvprompt.schemas.datasets import DatasetInfo, DatasetNeeds
from wvprompt.schemas.developer import (
    UNFINISHED,
    ChangedLicence,
    Connection,
    Job,
    JobHistory,
    LicenceInfo,
    LiveCopy,
    Peer,
    Point,
    PromptInfo,
    Publication,
    Reissued,
)
from wvprompt.schemas.provider import Sharing
from wvprompt.schemas.verifier import Imported

# Checking every image of a large set takes minutes, and so may a copy or an export.
_AN_HOUR = httpx.Timeout(3600, connect=10)


def _as_one_file(model: Path) -> IO[bytes]:
    """Open a model's file, or zip its folder without the checkpoints and logs of its training."""
    if model.is_file():
        return model.open("rb")
    with zipfile.ZipFile(
        scratch := tempfile.TemporaryFile(), "w", strict_timestamps=False
    ) as archive:
        for path in sorted(model.iterdir()):
            if MODEL_FILES.fullmatch(path.name):
                archive.write(path, path.name)
    scratch.seek(0)
    return scratch


class DeveloperClient(BaseClient):
    def connect(self, service: Peer, url: str, key: str) -> Connection:
        """Set the verifier at which this account registers claims, or its provider."""
        body = {"url": url, "key": key}
        return self.call(Connection, "PUT", f"/connections/{segment(service)}", json=body)

    def import_receipts(self) -> Imported:
        """Send a restored verifier each claim, licence and change that it lost."""
        return self.call(Imported, "POST", "/connections/verifier/import")

    def connections(self) -> list[Connection]:
        return self.call(Page[Connection], "GET", "/connections").items

    def disconnect(self, service: Peer) -> None:
        self.send("DELETE", f"/connections/{segment(service)}")

    def add_dataset(
        self,
        source: str | Path,
        name: str | None = None,
        *,
        layout: Layout | None = None,
        label_column: str | None = None,
        file_column: str | None = None,
    ) -> DatasetInfo:
        """Upload a dataset, zipping a folder. `source` and the options are as in `open_dataset`."""
        from wvprompt.prompting.datasets.sources import NAMED_SETS, is_text_table, packed

        if source in NAMED_SETS:
            body = {"name": source}
            return self.call(DatasetInfo, "POST", "/datasets/named", json=body, timeout=_AN_HOUR)
        layout = layout or ("table" if is_text_table(source) else None)
        options = {"layout": layout, "label_column": label_column, "file_column": file_column}
        with packed(source) as (own_name, archive):
            return self.call(
                DatasetInfo,
                "POST",
                "/datasets",
                files={"file": ("dataset", archive)},
                data={"name": name or own_name} | {k: v for k, v in options.items() if v},
                timeout=_AN_HOUR,
            )

    def datasets(self) -> Iterator[DatasetInfo]:
        return self.pages(DatasetInfo, "/datasets")

    def dataset(self, dataset: str) -> DatasetInfo:
        return self.call(DatasetInfo, "GET", f"/datasets/{segment(dataset)}")

    def sample(self, dataset: str, number: int) -> bytes:
        """A thumbnail, as JPEG."""
        return self.send("GET", f"/datasets/{segment(dataset)}/samples/{number}").content

    def dataset_needs(self, dataset: str) -> DatasetNeeds:
        return self.call(DatasetNeeds, "GET", f"/datasets/{segment(dataset)}/needs")

    def delete_dataset(self, dataset: str) -> DatasetNeeds:
        """Delete a dataset, and return the prompts that needed it (an empty reply means none)."""
        reply = self.send("DELETE", f"/datasets/{segment(dataset)}")
        return DatasetNeeds.model_validate_json(reply.content or '{"prompts": []}')

    def start_job(
        self,
        dataset: str,
        recipe: RecipeName = "default",
        *,
        prompt: str | None = None,
        continue_from: str | None = None,
        name: str | None = None,
        skip_broken: bool = False,
        **overrides: Any,
    ) -> Job:
        """Train a prompt or a new version of `continue_from`, or give `prompt` new marks."""
        body = {
            "dataset": dataset,
            "prompt": prompt,
            "continue_from": continue_from,
            "name": name,
            "recipe": recipe,
            "overrides": overrides,
            "skip_broken": skip_broken,
        }
        return self.call(Job, "POST", "/jobs", json=body)

    def protect(self, model: str | Path, images: str | Path, **options: Any) -> Job:
        """Start the job of `wvprompt.protect`. `options` are those of `ProtectRequest`."""
        from wvprompt.prompting.datasets.sources import packed

        if not (path := Path(model).expanduser().resolve()).exists():
            raise InvalidInputError(f"There is no model at {str(model)!r}.")
        data = {
            name: json.dumps(value) if isinstance(value, list | tuple) else str(value)
            for name, value in ({"name": path.stem} | options).items()
            if value is not None
        }
        with _as_one_file(path) as saved, packed(images) as (_, archive):
            files = {"model": ("model", saved), "images": ("images", archive)}
            return self.call(Job, "POST", "/protect", files=files, data=data, timeout=_AN_HOUR)

    def jobs(self) -> Iterator[Job]:
        return self.pages(Job, "/jobs")

    def job(self, job: str) -> Job:
        return self.call(Job, "GET", f"/jobs/{segment(job)}")

    def history(self, job: str) -> list[Point]:
        return self.call(JobHistory, "GET", f"/jobs/{segment(job)}/history").points

    def cancel(self, job: str) -> Job:
        return self.call(Job, "POST", f"/jobs/{segment(job)}/cancel")

    def wait(self, job: str, watch: Callable[[Job], object] | None = None) -> PromptInfo:
        """Wait for the job's prompt, and call `watch` with the job twice a second until then."""
        if prompt := self._finished(job, watch).prompt:
            return self.prompt(prompt)
        raise InvalidInputError(
            "This job makes no prompt. Call `wait_for_table` or `wait_for_copy`."
        )

    def start_attacks(
        self, prompt: str, attacks: Sequence[str] = (), *, dataset: str | None = None
    ) -> Job:
        """Run the attacks whose names begin with any of `attacks`, or else the usual ones."""
        body = {"attacks": list(attacks), "dataset": dataset}
        return self.call(Job, "POST", f"/prompts/{segment(prompt)}/attacks", json=body)

    def wait_for_table(self, job: str, watch: Callable[[Job], object] | None = None) -> list[Row]:
        return self._finished(job, watch).table

    def _finished(self, job: str, watch: Callable[[Job], object] | None) -> Job:
        while True:
            state = self.job(job)
            if watch:
                watch(state)
            if state.status == "done":
                return state
            if state.status not in UNFINISHED:
                raise WvpromptError(state.error or f"The job was {state.status}.")
            time.sleep(0.5)

    def add_prompt(self, path: str | Path, name: str | None = None) -> PromptInfo:
        """Upload an owner's bundle, or a prompt file that a job can then give a code."""
        path = Path(path)
        if not path.is_file():
            raise InvalidInputError(f"There is no file at {str(path)!r}.")
        with path.open("rb") as file:
            form = {"files": {"file": ("prompt", file)}, "data": {"name": name or path.stem}}
            return self.call(PromptInfo, "POST", "/prompts", **form)

    def prompts(self, *, deleted: bool = False) -> Iterator[PromptInfo]:
        """List your prompts or, with `deleted`, the deleted ones that still have licences."""
        return self.pages(PromptInfo, "/prompts", deleted=deleted)

    def prompt(self, prompt: str) -> PromptInfo:
        return self.call(PromptInfo, "GET", f"/prompts/{segment(prompt)}")

    def picture(self, prompt: str) -> bytes:
        """The prompt's pixels, or a map of a deep prompt's values, as PNG."""
        return self.send("GET", f"/prompts/{segment(prompt)}/picture").content

    def bundle(self, prompt: str) -> bytes:
        """Download the bundle, which has the unmarked prompt and its secrets. Never share it."""
        return self.send("GET", f"/prompts/{segment(prompt)}/bundle").content

    def delete_prompt(self, prompt: str) -> None:
        self.send("DELETE", f"/prompts/{segment(prompt)}")

    def register_claim(self, prompt: str) -> PromptInfo:
        return self.call(PromptInfo, "POST", f"/prompts/{segment(prompt)}/claim")

    def license(
        self,
        prompt: str,
        licensee: str | None = None,
        urls: Sequence[str] = (),
        *,
        distinct: bool = False,
        reference: str | None = None,
        expires_at: date | str | None = None,
        confirm: bool = False,
    ) -> LicenceInfo:
        """Draw a licence, by default your own. A repeat adds new `urls`.

        `distinct` accepts a new licensee whose name is much like another's. `confirm` lets a
        repeat overwrite the licence's terms.
        """
        flags = {"distinct": distinct, "confirm": confirm}
        terms = {"reference": reference, "expires_at": expires_at}
        body = {"licensee": licensee, "urls": list(urls), **terms, **flags}
        return self.call(LicenceInfo, "POST", f"/prompts/{segment(prompt)}/licences", json=body)

    def license_all(
        self,
        prompt: str,
        table: bytes,
        *,
        ignore: Collection[str] = (),
        keep_existing: bool = False,
        confirm: bool = False,
    ) -> list[LicenceInfo]:
        """License each row of a CSV file, with the options of `Licensor.license_table`."""
        data = {"ignore": "\n".join(ignore), "keep_existing": keep_existing, "confirm": confirm}
        path, files = f"/prompts/{segment(prompt)}/licences/batch", {"file": ("licensees", table)}
        sent = {"files": files, "data": data, "timeout": _AN_HOUR}
        return self.call(Page[LicenceInfo], "POST", path, **sent).items

    def change_licence(self, prompt: str, licensee: str, **changes: object) -> ChangedLicence:
        """Apply `changes` (see `schemas.developer.LicenceChange`), such as `revoked=True`."""
        path = f"/prompts/{segment(prompt)}/licences/changes"
        body = {"licensee": licensee, **changes}
        return self.call(ChangedLicence, "POST", path, json=body)

    def reissue(self, prompt: str, previous: str, *, publish: bool = False) -> Reissued:
        """License `prompt` to the licensees of `previous`. `publish` also updates their tasks."""
        path = f"/prompts/{segment(prompt)}/reissue"
        body = {"previous": previous, "publish": publish}
        return self.call(Reissued, "POST", path, json=body, timeout=_AN_HOUR)

    def licences(self, prompt: str, licensee: str | None = None) -> Iterator[LicenceInfo]:
        return self.pages(LicenceInfo, f"/prompts/{segment(prompt)}/licences", licensee=licensee)

    def make_copies(self, prompt: str, licensees: Sequence[str] | None = None) -> list[Job]:
        """Start the job of each copy that is not made yet, by default for every active licence."""
        path, body = f"/prompts/{segment(prompt)}/copies", {"licensees": licensees}
        return self.call(Page[Job], "POST", path, json=body).items

    def wait_for_copy(self, job: str, watch: Callable[[Job], object] | None = None) -> None:
        self._finished(job, watch)

    def download(self, prompt: str, licensee: str | None = None) -> bytes:
        """Download an existing licensee's copy, or your own, and wait if it is not made yet."""
        return self._copy(prompt, "download", licensee)

    def export(self, prompt: str, licensee: str | None = None, format: str = "onnx") -> bytes:
        """Download a copy as one ONNX file, or as a zip of a `peft` adapter or a whole `model`."""
        return self._copy(prompt, "export", licensee, format=format)

    def _copy(self, prompt: str, route: str, licensee: str | None, **params: str) -> bytes:
        path, query = f"/prompts/{segment(prompt)}/{route}", {"licensee": licensee, **params}
        return self.send("GET", path, params=query, timeout=_AN_HOUR).content

    def publish(
        self,
        prompt: str,
        task: str,
        licensee: str | None = None,
        *,
        distinct: bool = False,
        change_classes: bool = False,
        sharing: Sharing | None = None,
        confirm: bool = False,
    ) -> Publication:
        """Serve a licensed copy at `task`. `confirm` lets it replace another licensee's."""
        flags = {"distinct": distinct, "change_classes": change_classes, "confirm": confirm}
        body = {"task": task, "licensee": licensee, "sharing": sharing, **flags}
        path = f"/prompts/{segment(prompt)}/publish"
        return self.call(Publication, "POST", path, json=body, timeout=_AN_HOUR)

    def live(self, prompt: str) -> list[LiveCopy]:
        """Your provider's tasks that answer with a copy of this prompt."""
        return self.call(Page[LiveCopy], "GET", f"/prompts/{segment(prompt)}/live").items

    def unpublish(self, prompt: str, task: str) -> None:
        """Delete a task that serves this prompt, and withdraw its URL from every licence."""
        self.send("POST", f"/prompts/{segment(prompt)}/unpublish", json={"task": task})
