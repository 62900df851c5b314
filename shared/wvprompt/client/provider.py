"""The provider's client."""

from collections.abc import Iterator, Sequence
from datetime import date
from urllib.parse import urlencode

from wvprompt.client.base import BaseClient, segment
from wvprompt.errors import ConflictError
from wvprompt.schemas.provider import (
    Label,
    Labels,
    PromptVersion,
    PublishingCheck,
    Sharing,
    Task,
    Usage,
)


class ProviderClient(BaseClient):
    def classify(self, task: str, image: bytes) -> str:
        """The label of one image file."""
        return self.call(Label, "POST", "/classify", params={"task": task}, content=image).label

    def classify_many(self, task: str, images: Sequence[bytes]) -> list[str]:
        """The labels of up to 256 image files, sent in one request."""
        files = [("files", (str(place), image)) for place, image in enumerate(images, 1)]
        return self.call(Labels, "POST", "/classify", params={"task": task}, files=files).labels

    def classify_url(self, task: str) -> str:
        """The URL that serves the task, which is what an audit queries and a licence lists."""
        return f"{self.url}/classify?{urlencode({'task': task})}"

    def tasks(self) -> Iterator[Task]:
        return self.pages(Task, "/tasks")

    def task(self, name: str) -> Task:
        return self.call(Task, "GET", f"/tasks/{segment(name)}")

    def delete_task(self, name: str) -> None:
        self.send("DELETE", f"/tasks/{segment(name)}")

    def sharing(self, task: str) -> Sharing:
        return self.call(Sharing, "GET", f"/tasks/{segment(task)}/sharing")

    def share(self, task: str, accounts: Sequence[str] = (), *, private: bool = True) -> Sharing:
        """Let only you and `accounts` use the task or, if it is not `private`, every account."""
        body = {"private": private, "accounts": accounts}
        return self.call(Sharing, "PUT", f"/tasks/{segment(task)}/sharing", json=body)

    def publish(
        self,
        task: str,
        prompt_file: bytes,
        *,
        change_classes: bool = False,
        activate: bool = True,
        private: bool | None = None,
        idempotency_key: str | None = None,
    ) -> PromptVersion:
        """Create the task, or give it a new version, which takes over if `activate`."""
        options = {"change_classes": change_classes, "activate": activate, "private": private}
        query = {"task": task, **options}
        headers = {"Idempotency-Key": idempotency_key} if idempotency_key else {}
        return self.call(
            PromptVersion, "POST", "/prompts", params=query, content=prompt_file, headers=headers
        )

    def check_publishing(self, request: PublishingCheck) -> None:
        """Raise what `publish` or `share` would raise for such a version, and store nothing."""
        self.send("POST", "/publishing-checks", json=request.model_dump())

    def prompts(self, task: str | None = None) -> Iterator[PromptVersion]:
        """This account's prompts, newest first."""
        return self.pages(PromptVersion, "/prompts", task=task or None)

    def activate(self, prompt_id: str) -> PromptVersion:
        return self.call(PromptVersion, "POST", f"/prompts/{segment(prompt_id)}/activate")

    def roll_back(self, task: str) -> PromptVersion:
        """Serve the version before the one that answers now."""
        current = self.task(task).version
        earlier = [p for p in self.prompts(task) if p.version < current and not p.staged]
        if not earlier:
            raise ConflictError(f"You have no version of {task!r} before version {current}.")
        return self.activate(max(earlier, key=lambda prompt: prompt.version).id)

    def delete_prompt(self, prompt_id: str) -> None:
        self.send("DELETE", f"/prompts/{segment(prompt_id)}")

    def usage(
        self,
        *,
        since: date | None = None,
        until: date | None = None,
        task: str | None = None,
        daily: bool = True,
    ) -> Iterator[Usage]:
        """The usage that this key may see, oldest first. `since` and `until` are inclusive."""
        return self.pages(Usage, "/usage", since=since, until=until, task=task, daily=daily)

    def usage_csv(
        self,
        *,
        since: date | None = None,
        until: date | None = None,
        task: str | None = None,
        daily: bool = True,
    ) -> bytes:
        query = {"since": since, "until": until, "task": task, "daily": daily}
        return self.send("GET", "/usage.csv", params=query).content
