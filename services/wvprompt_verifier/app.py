"""Builds the verifier's web application."""

from fastapi import FastAPI

from wvprompt.claims.claim import MAX_BYTES
from wvprompt.server.http.app import build_app
from wvprompt.server.jobs.runner import working
from wvprompt.server.store.context import Context
from wvprompt.server.web.site import add_pages
from wvprompt_verifier import (
    audits,
    claims,
    estimates,
    grants,
    handouts,
    licences,
    pages,
    previews,
    recovery,
    schedules,
    starting,
    task_audits,
)
from wvprompt_verifier.context import signer
from wvprompt_verifier.settings import Settings
from wvprompt_verifier.work import JOBS as JOBS
from wvprompt_verifier.work import QUEUE


def create_app(settings: Settings) -> FastAPI:
    context = Context(settings)
    signer(context)  # Made now, so that the very first backup holds the signing key.
    recovery.recover(context)
    for_owners = claims, licences, grants, recovery
    for_auditors = estimates, previews, starting, audits, task_audits, handouts, schedules
    app = build_app(
        context,
        [each.router for each in (*for_owners, *for_auditors)],
        description="Draws seals and licences, and tells from labels whose copy an API serves.",
        body_limits={"/claims": MAX_BYTES},
        background=working(context, JOBS),
        queue=QUEUE,
    )
    add_pages(app, pages.__name__, pages.ROUTERS)
    return app
