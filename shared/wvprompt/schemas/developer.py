"""The requests and replies of the developer service."""

import json
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, SecretStr

from wvprompt.attacks.row import Row
from wvprompt.audit.urls import Url
from wvprompt.formats.geometry import Geometry
from wvprompt.formats.recipe import Recipe, RecipeName
from wvprompt.formats.report import CopyCheck, Report
from wvprompt.schemas import verifier
from wvprompt.schemas.common import Confirm, Name, Page, Request
from wvprompt.schemas.provider import Sharing, TaskName
from wvprompt.schemas.verifier import Distinct, LicenceTerms, Licensee

Peer = Literal["verifier", "provider"]
JobKind = Literal["train", "embed", "protect", "attack", "copy"]
JobStatus = Literal["queued", "running", "done", "failed", "cancelled"]
UNFINISHED: tuple[JobStatus, ...] = ("queued", "running")

Id = Annotated[str, Field(pattern="^[0-9a-f]{24}$", examples=["0662f4a1c3d9e07b52a8c41f"])]
OwnLicensee = Annotated[
    Licensee | None, Field(description="Unset: your own account.", examples=["Acme Ltd"])
]


class ConnectionRequest(Request):
    url: Url = Field(examples=["https://verifier.example.com"])
    key: SecretStr = Field(
        max_length=500, description="A key of that service, with the role developer."
    )


class Connection(BaseModel):
    service: Peer
    url: str


class JobRequest(Request):
    dataset: Id
    prompt: Id | None = Field(
        default=None,
        description="Give this prompt new marks, and do not train it.",
        examples=[None],
    )
    continue_from: Id | None = Field(
        default=None,
        description="Or train a new version of this prompt. The dataset may add classes.",
        examples=[None],
    )
    name: Name | None = Field(
        default=None, description="A name for the prompt that the job makes.", examples=["land use"]
    )
    recipe: RecipeName = "default"
    overrides: dict[str, Any] = Field(
        default={},
        description="Settings of `Recipe` to change.",
        examples=[{"fit": "pad", "images": 9600}],
    )
    skip_broken: bool = False


def _as_list(given: Any) -> Any:
    """Parse a form's field as a list: JSON, one item on each line, or items between commas."""
    given = given[0] if isinstance(given, list) and len(given) == 1 else given
    if not isinstance(given, str):
        return [given] if isinstance(given, int | float) else given
    if (text := given.strip()).startswith("["):
        return json.loads(text)
    items = text.splitlines() if "\n" in text else text.split(",")
    return [item.strip() for item in items if item.strip()] or None


_Listed = BeforeValidator(_as_list)


class ProtectRequest(Request):
    """Each setting that is left out is read from the model's files, or asked for."""

    name: Name | None = Field(default=None, description="Unset: the model's file name.")
    classes: Annotated[list[str] | None, _Listed] = Field(
        default=None, description="In the order of the model's outputs, with commas between them."
    )
    canvas: int | None = Field(default=None, description="The side of the model's images.")
    fit: Literal["squash", "crop", "trim"] | None = None
    mean: Annotated[list[float] | None, _Listed] = None
    std: Annotated[list[float] | None, _Listed] = None
    base: str | None = Field(
        default=None,
        max_length=200,
        description="An adapter's base model, or timm's name for a lone state dict.",
    )
    code_bits: int | None = None
    code_strength: float | None = None
    licence_cap: int | None = None


class AttackRequest(Request):
    attacks: list[Name] = Field(
        default=[],
        max_length=100,
        description="Names or their prefixes, two joined by `+`, or `all`. With none, the usual "
        "table.",
        examples=[["prune-block", "jpeg"]],
    )
    dataset: Id | None = Field(
        default=None, description="Unset: the one that the prompt was trained on.", examples=[None]
    )


class Point(BaseModel):
    """What a job measured when `fraction` of it was done."""

    fraction: float
    loss: float | None = None
    dacc: float | None = None
    wsr: float | None = None


class JobProgress(BaseModel):
    stage: str = Field(default="waiting for a worker", examples=["training"])
    done: int = Field(default=0, description="How much of this stage's `total` is done.")
    total: int = 0
    fraction: float = Field(default=0, description="How much of the whole job is done, in 0..1.")
    seconds_left: float | None = None
    loss: float | None = None
    dacc: float | None = None
    wsr: float | None = None


class Job(BaseModel):
    id: str
    kind: JobKind
    name: str
    dataset: str = Field(description="Empty for a copy, and for protecting a model.")
    source: str | None = Field(description="The prompt that the job starts from.")
    licensee: str | None = Field(default=None, description="Whose copy the job makes.")
    recipe: Recipe
    status: JobStatus
    progress: JobProgress
    warnings: list[str] = Field(description="Known before the job starts.")
    prompt: str | None = Field(description="The prompt that the job made.")
    attacks: list[str] = Field(description="The attacks that an attack job runs, in order.")
    table: list[Row] = Field(description="The attacks that it has measured so far.")
    error: str | None
    created_at: datetime
    ended_at: datetime | None


class JobHistory(BaseModel):
    points: list[Point]


class PromptFacts(BaseModel):
    backbone: str = Field(examples=["vit_small_patch14_dinov2.lvd142m"])
    classes: list[str]
    geometry: Geometry
    mapping: str
    report: Report | None = Field(description="Null for an uploaded prompt file.")

    @property
    def trains_copies(self) -> bool:
        """Whether the prompt has trained marks, so that making each copy takes a job."""
        code, seal = (self.report.code, self.report.seal) if self.report else (None, None)
        return bool((code and code.kind == "trained") or (seal and seal.bits))

    @property
    def has_copies(self) -> bool:
        return self.trains_copies or bool(self.report and self.report.code)


class PromptInfo(PromptFacts):
    id: str
    name: str = Field(examples=["land use"])
    dataset: str | None
    protected: bool = Field(description="Whether rehearsed copies were caught, with a margin.")
    claim: str | None = Field(description="Its id at the verifier, once it is registered.")
    replaces: str | None = Field(default=None, description="The prompt that it was reissued from.")
    created_at: datetime
    deleted_at: datetime | None = Field(default=None, description="Only its licences are left.")


class LicenceRequest(verifier.RequestedTerms):
    licensee: OwnLicensee = None


class CopiesRequest(Request):
    licensees: list[Licensee] | None = Field(
        default=None,
        min_length=1,
        description="Unset: everyone whose licence is active.",
        examples=[["Acme Ltd"]],
    )


class CopyState(BaseModel):
    ready: bool = Field(default=True, description="Whether its copy is ready to download.")
    job: str | None = Field(default=None, description="The job that is making its copy.")
    check: CopyCheck | None = Field(
        default=None, description="The check of a trained copy, once it is made."
    )


class LicenceInfo(CopyState, LicenceTerms):
    prompt: str
    claim: str = Field(
        description="Differs from the prompt's claim if an earlier verifier drew this licence."
    )
    serial: int
    protected: bool = Field(description="Whether the prompt is protected.")
    drawn_at: datetime


class LicenceChange(verifier.LicenceChange):
    take_down: bool = Field(
        default=False,
        description="Delete your provider's tasks that serve its copy, where it no longer may.",
    )


class ChangedLicence(LicenceInfo):
    also_changed: list[str] = Field(default=[], description="The ids of other versions' prompts.")
    taken_down: list[str] = Field(default=[], description="The tasks that were deleted.")
    warnings: list[str] = Field(
        default=[], description="Warnings about tasks that may still serve the copy unlicensed."
    )


class ReissueRequest(Request):
    previous: Id = Field(description="The prompt that this one replaces.")
    publish: bool = Field(
        default=False, description="Also move your provider's tasks to this version."
    )


class Reissued(verifier.Reissue):
    published: list[str] = Field(default=[], description="The tasks that now serve this version.")
    warnings: list[str] = Field(
        default=[], description="Warnings about the tasks that were not moved."
    )


class PublishRequest(Request):
    task: TaskName = Field(examples=["land-use"])
    licensee: OwnLicensee = None
    distinct: Distinct = False
    change_classes: bool = Field(
        default=False, description="Replace a version that has other classes."
    )
    sharing: Sharing | None = Field(
        default=None,
        description="Who may use the task. Unset: as before or, if it is new, as the provider's "
        "operator has chosen.",
        examples=[None],
    )
    confirm: Confirm = False


class Publication(BaseModel):
    task: str
    version: int
    url: str = Field(description="Where clients classify. It is added to the licence.")
    licence: LicenceInfo


class LiveCopy(BaseModel):
    task: str
    version: int
    url: str
    licensee: str = Field(description="Whose copy the task answers with.")
    licensed: bool = Field(description="Whether that licence allows the URL now.")


class UnseenCopy(BaseModel):
    url: str
    licensee: str


class LiveCopies(Page[LiveCopy]):
    unseen: list[UnseenCopy] = Field(
        default=[],
        description="Licensed tasks, at a provider that you have had, that your connection does "
        "not show. Each may be live, or its name may be free for any account to take.",
    )


class UnpublishRequest(Request):
    task: TaskName = Field(examples=["land-use"])
