"""Runs one of the three services, by name. Each is imported only when it is asked for."""

from enum import StrEnum
from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, NoReturn

from wvprompt.allocator import keep_freed_memory
from wvprompt.errors import InvalidInputError, WvpromptError
from wvprompt_cli.options import validated

if TYPE_CHECKING:
    from wvprompt.server.settings import ServiceSettings

NEEDS_FULL = (
    "This needs the full install, and you have the light one. Run `pip install .` in the clone."
)


class Service(StrEnum):
    PROVIDER = "provider"
    DEVELOPER = "developer"
    VERIFIER = "verifier"


def is_light() -> bool:
    """Whether this is the light install, which has every command but lacks some packages."""
    return version("wvprompt").endswith("+light")


def require_full() -> None:
    """Raise on the light install, before a missing package fails later or in another process."""
    if is_light():
        raise WvpromptError(NEEDS_FULL)


def load_settings(service: str, **overrides: Any) -> "ServiceSettings":
    """Read a service's settings from `WVPROMPT_*` variables. Overrides that are not None win."""
    if service != Service.VERIFIER:
        require_full()
    kind: type[ServiceSettings] = import_module(f"wvprompt_{service}.settings").Settings
    try:
        return validated(kind, **overrides)
    except InvalidInputError as error:
        raise InvalidInputError(f"A WVPROMPT_* setting is wrong. {error}") from None


def serve(service: str, **overrides: Any) -> NoReturn:
    from wvprompt.server.process import run_server

    settings = _prepare(service, overrides)
    run_server(settings, import_module(f"wvprompt_{service}.app").create_app)


def work(service: str, **overrides: Any) -> NoReturn:
    from wvprompt.server.jobs.runner import working
    from wvprompt.server.process import run_worker

    if service == Service.PROVIDER:
        raise InvalidInputError("The provider has no jobs. Add to it with `wvprompt serve`.")
    settings = _prepare(service, overrides)
    jobs = import_module(f"wvprompt_{service}.app").JOBS
    run_worker(settings, lambda context: working(context, jobs))


def _prepare(service: str, overrides: dict[str, Any]) -> "ServiceSettings":
    settings = load_settings(service, **overrides)
    trains = service == Service.DEVELOPER and settings.job_slots
    if trains:
        keep_freed_memory()
    if settings.require_gpu and (trains or service == Service.PROVIDER):
        from wvprompt.backbones.gpu import require_gpu

        require_gpu()
    return settings
