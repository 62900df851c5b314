"""The developer service: datasets in, licensed prompts out."""

from fastapi import FastAPI

from wvprompt.server.http.app import build_app
from wvprompt.server.jobs.runner import working
from wvprompt.server.store.context import Context
from wvprompt.server.web.site import add_pages
from wvprompt_developer import pages
from wvprompt_developer.jobs import QUEUE
from wvprompt_developer.pages.words import FILTERS
from wvprompt_developer.routes import connections, datasets, jobs, licences, prompts
from wvprompt_developer.settings import Settings
from wvprompt_developer.worker import JOBS

__all__ = ["JOBS", "create_app"]

# An upload is held in memory. A bundle is far larger than its prompt: a whole ViT-Base's bundle
# holds the model's weights twice.
MAX_PROMPT_BYTES = 2**30


def create_app(settings: Settings) -> FastAPI:
    context = Context(settings)
    routes = datasets, jobs, prompts, licences, connections
    uploads = dict.fromkeys(("/datasets", "/protect"), settings.max_upload_bytes)
    app = build_app(
        context,
        [each.router for each in routes],
        description="Train a watermarked prompt on your images, license it, and publish it.",
        body_limits=uploads | {"/prompts": MAX_PROMPT_BYTES},
        background=working(context, JOBS),
        queue=QUEUE,
    )
    add_pages(app, pages.__name__, pages.ROUTERS)
    app.state.templates.filters |= FILTERS
    return app
