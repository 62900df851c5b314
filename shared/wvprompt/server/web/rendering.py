"""Templates, and the filters that put numbers and times into words."""

from urllib.parse import urlencode

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from wvprompt.evidence.headline import headline
from wvprompt.evidence.standing import moment
from wvprompt.files import size
from wvprompt.server.web.forms import with_idempotency_key


def load_templates(package: str, service: str) -> Environment:
    templates = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("wvprompt.server.web")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals["service"] = service
    templates.filters |= {"count": count, "duration": duration, "percent": percent, "when": moment}
    templates.filters |= {"headline": headline, "size": size}
    return templates


def render(request: Request, name: str, /, status: int = 200, **values: object) -> Response:
    template = request.app.state.templates.get_template(name)
    html = with_idempotency_key(
        template.render(request=request, user=request.state.caller, **values)
    )
    # A file's name may hold a lone surrogate, which UTF-8 cannot carry.
    return HTMLResponse(html.encode(errors="replace"), status)


def go_to(path: str, **query: str) -> Response:
    return RedirectResponse(f"{path}?{urlencode(query)}" if query else path, 303)


def count(number: int, one: str = "", many: str = "") -> str:
    noun = one if number == 1 or not one else many or f"{one}s"
    return f"{number:,} {noun}".strip()


def duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{minutes} min" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def percent(share: float | None) -> str:
    return "\N{EN DASH}" if share is None else f"{share:.1%}"
