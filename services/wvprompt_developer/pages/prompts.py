"""The list of prompts, and the page of one, with its attacks."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from fastapi import APIRouter, Request, Response
from sqlalchemy import select

from wvprompt import images
from wvprompt.errors import NotFoundError, WvpromptError
from wvprompt.formats.report import MOST_IN_A_MATRIX, THUMBNAIL_SIDE, commonest_confusions
from wvprompt.schemas.developer import AttackRequest, LiveCopies, Reissued
from wvprompt.schemas.verifier import NameRequest
from wvprompt.server.http.idempotency import Idempotency
from wvprompt.server.store.paging import Paging, PagingQuery
from wvprompt.server.web.forms import Fields, OneFile, parse
from wvprompt.server.web.rendering import go_to, render
from wvprompt_developer.account import Account
from wvprompt_developer.attacks import measured_attacks
from wvprompt_developer.connections import connected_urls
from wvprompt_developer.licences import list_licences
from wvprompt_developer.live import find_live
from wvprompt_developer.prompts import StoredPrompt, prompt_view
from wvprompt_developer.routes import prompts as api
from wvprompt_developer.routes.common import Me, Prompt, PromptOrDeleted
from wvprompt_developer.routes.datasets import list_datasets
from wvprompt_developer.tables import LicenceRow, PromptRow

router = APIRouter()
router.get("/ui/prompts/{prompt_id}/picture")(api.get_picture)
# POST, so that no link from another site can start a download of secrets.
router.post("/ui/prompts/{prompt_id}/bundle")(api.get_bundle)


@router.get("/")
def list_prompts(request: Request, account: Me, paging: PagingQuery) -> Response:
    listed = api.list_prompts(account, paging)
    deleted = [each for each in all_prompts(account) if each.deleted_at]
    return render(request, "prompts.html", prompts=listed, deleted=deleted)


@router.post("/ui/prompts")
async def upload(file: OneFile, account: Me, once: Idempotency) -> Response:
    return go_to(f"/ui/prompts/{(await api.add_prompt(file, account, once)).id}")


@router.get("/ui/prompts/{prompt_id}/worst/{place}")
def show_worst(prompt: Prompt, place: int) -> Response:
    """The thumbnail of one of the most confident wrong answers in the prompt's report."""
    if not (prompt.facts.report and 0 <= place < len(prompt.facts.report.worst)):
        raise NotFoundError("This prompt's report lists no such image.")
    pixels = np.frombuffer(prompt.context.get_decrypted(f"{prompt.folder}/thumbnails"), np.uint8)
    png = images.encode_png(pixels.reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3)[place])
    return Response(png, media_type="image/png")


@router.get("/ui/prompts/{prompt_id}")
def show_prompt(prompt: PromptOrDeleted, request: Request, paging: PagingQuery) -> Response:
    return prompt_page(request, prompt, paging)


def prompt_page(
    request: Request, prompt: StoredPrompt, paging: Paging, reissued: Reissued | None = None
) -> Response:
    listed = list_licences(prompt, paging, search=request.query_params.get("search", "").strip())
    account, info = prompt.account, prompt_view(prompt.row)
    live, live_unknown = live_copies(prompt)
    copies = {"prompt": info, "licences": listed, "live": live, "live_unknown": live_unknown}
    if info.deleted_at:
        return render(request, "prompt_deleted.html", 200, **copies)
    with prompt.context.db.read() as session:
        licence_count = prompt.count_licences(session)
    attacked, table = measured_attacks(prompt)
    picture = images.decode(bytes(api.get_picture(prompt.id, account).body))
    held = list_datasets(account, Paging()).items
    classes = [(dataset, {item.name for item in dataset.classes}) for dataset in held]
    fitting = [dataset for dataset, names in classes if names <= set(info.classes)]
    return render(
        request,
        "prompt.html",
        200,
        **copies,
        licence_count=licence_count,
        connected=connected_urls(account),
        datasets=sorted(fitting, key=lambda dataset: dataset.id != info.dataset),
        covering=[dataset for dataset, names in classes if names >= set(info.classes)],
        has_matrix=len(info.classes) <= MOST_IN_A_MATRIX,
        commonest_confusions=commonest_confusions,
        attacked=attacked,
        attack_table=table,
        versions=[each for each in all_prompts(account) if each.id != prompt.id],
        reissued=reissued,
        blank=not np.ptp(np.asarray(picture)),
    )


def all_prompts(account: Account, licensee: str | None = None) -> Sequence[Any]:
    """Brief rows of all prompts, newest first. `licensed` is for `licensee`, or else anyone."""
    held = select(LicenceRow.prompt_id)
    licensed = PromptRow.id.in_(held.filter_by(licensee=licensee) if licensee else held)
    columns = (PromptRow.id, PromptRow.name, PromptRow.created_at, PromptRow.replaces)
    rows = select(*columns, PromptRow.deleted_at, licensed.label("licensed"))
    with account.context.db.read() as session:
        own = rows.where(PromptRow.account_id == account.id).order_by(PromptRow.id.desc())
        return session.execute(own).all()


def live_copies(prompt: StoredPrompt, licensee: str | None = None) -> tuple[LiveCopies, str | None]:
    """The copies that the provider serves, or else why that is not known."""
    try:
        return find_live(prompt, licensee=licensee, quick=True), None
    except WvpromptError as error:
        return LiveCopies(items=[], next=None), str(error)


@router.post("/ui/prompts/{prompt_id}/name")
def rename_prompt(prompt_id: str, fields: Fields, account: Me) -> Response:
    name = parse(NameRequest, fields).name
    with account.context.db.write() as session:
        account.find(session, PromptRow, prompt_id, lock=True).name = name
    return go_to(f"/ui/prompts/{prompt_id}")


@router.get("/ui/attacks")
def list_attacks(request: Request, _: Me) -> Response:
    """List the attacks, on a page of their own because importing them loads torch, slowly."""
    from wvprompt.attacks import catalogue

    return render(request, "attacks.html", attacks=catalogue.attacks())


@router.post("/ui/prompts/{prompt_id}/attacks")
def start_attacks(prompt: Prompt, fields: Fields, once: Idempotency) -> Response:
    names = re.sub(r"\s*\+\s*", "+", fields.get("attacks", "")).replace(",", " ").lower().split()
    job = api.start_attacks(prompt, parse(AttackRequest, {**fields, "attacks": names}), once)
    return go_to(f"/ui/jobs/{job.id}")


@router.post("/ui/prompts/{prompt_id}/delete")
def delete_prompt(prompt: Prompt) -> Response:
    api.delete_prompt(prompt)
    return go_to("/")
