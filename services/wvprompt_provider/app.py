"""Builds the provider's application from its parts."""

from collections.abc import Iterator
from contextlib import contextmanager

from fastapi import FastAPI

from wvprompt.formats.prompt_file import MAX_BYTES
from wvprompt.images import MAX_IMAGE_BYTES
from wvprompt.server.http.app import build_app
from wvprompt.server.store.context import Context
from wvprompt.server.web.site import add_pages
from wvprompt_provider import pages
from wvprompt_provider.budgets import Allowance
from wvprompt_provider.classifier import Classifier
from wvprompt_provider.loader import Loader
from wvprompt_provider.meter import Meter
from wvprompt_provider.parts import Parts
from wvprompt_provider.routes import classify, prompts, tasks, usage, v2
from wvprompt_provider.settings import Settings
from wvprompt_provider.tasks import Tasks
from wvprompt_provider.usage import UsageReports

# Room for the largest image in base64, or for a few dozen phone photos.
MAX_REQUEST_BYTES = 2 * MAX_IMAGE_BYTES


def create_app(settings: Settings) -> FastAPI:
    context = Context(settings)
    loader, meter = Loader(context), Meter(context.db)

    @contextmanager
    def background() -> Iterator[None]:
        with loader.watching(), meter.running():
            yield

    app = build_app(
        context,
        [classify.router, tasks.router, prompts.router, usage.router, v2.router],
        description="Serves visual prompts on frozen backbones, and answers with labels only.",
        body_limits={
            "/classify": MAX_REQUEST_BYTES,
            "/v2": MAX_REQUEST_BYTES,
            "/prompts": MAX_BYTES,
        },
        background=background(),
    )
    app.state.problem_views.append(v2.error_reply)
    add_pages(app, pages.__name__, pages.ROUTERS)
    app.state.parts = Parts(
        loader,
        Tasks(context, loader),
        Classifier(settings, loader, meter, app.state.registry),
        Allowance(settings.max_waiting_mb << 20),
        UsageReports(context.db, meter),
    )
    app.state.unusable_tasks = app.state.parts.tasks.unusable  # For the Keys page.
    return app
