"""Write the lists of commands, routes and Python names at the end of reference.md."""

import inspect
import re
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import typer

import wvprompt
from wvprompt_cli.main import create_app

PAGE = Path(__file__).with_name("reference.md")
MARKER = "<!-- make_reference.py writes everything below this line. -->"
SERVICES = {"provider": "Provider", "developer": "Developer service", "verifier": "Verifier"}
# These are explained once, at the top of the page.
COMMON_OPTIONS = {"--home", "--json", "--provider", "--developer", "--verifier"}


def first_sentence(text: str) -> str:
    return re.split(r"(?<=\.) ", " ".join(text.split()))[0]


def command_lines(command: Any, name: str) -> Iterator[str]:
    """One line for the command, or for each command in a group of them."""
    if hasattr(command, "commands"):
        for child_name, child in sorted(command.commands.items()):
            yield from command_lines(child, f"{name} {child_name}".strip())
        return
    usage, options = [name], []
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            argument = parameter.name.upper()
            usage.append(argument if parameter.required else f"[{argument}]")
        elif parameter.opts[0] not in COMMON_OPTIONS and not parameter.hidden:
            options.append("/".join(parameter.opts + parameter.secondary_opts))
    line = f"- **`{' '.join(usage)}`** {first_sentence(command.help)}"
    yield f"{line}\n  `{' '.join(options)}`" if options else line


def route_lines(service: str) -> list[str]:
    """One line for each route in the service's OpenAPI document."""
    with TemporaryDirectory() as home:
        settings = import_module(f"wvprompt_{service}.settings").Settings(
            home=home, database_url=None, storage_url=None
        )
        paths = import_module(f"wvprompt_{service}.app").create_app(settings).openapi()["paths"]
    lines = []
    for path, methods in paths.items():
        short_path = re.sub(r"\{\w+_id\}", "{id}", path)
        for method, route in methods.items():
            title = route["summary"].capitalize()
            about = first_sentence(route.get("description", ""))
            lines.append(f"- `{method.upper()} {short_path}` {title}. {about}".rstrip())
    return lines


def route_sections() -> Iterator[str]:
    """The routes that every service has, and then each service's own."""
    routes = {title: route_lines(service) for service, title in SERVICES.items()}
    shared = [line for line in routes["Provider"] if all(line in r for r in routes.values())]
    yield "### Every service"
    yield "\n".join(shared)
    for title, lines in routes.items():
        yield f"### {title}"
        yield "\n".join(line for line in lines if line not in shared)


def python_lines() -> Iterator[str]:
    """The package's functions and classes, and the methods of those that act for a user."""
    public = {name: getattr(wvprompt, name) for name in sorted(wvprompt.__all__)}
    classes = [name for name, value in public.items() if inspect.isclass(value)]
    yield f"- Functions: {as_code(name for name in public if name not in classes)}"
    yield f"- Classes: {as_code(classes)}"
    for name in ("Licensor", "ProviderClient", "DeveloperClient", "VerifierClient"):
        methods = sorted(each for each in vars(public[name]) if not each.startswith("_"))
        yield f"- Methods of `{name}`: {as_code(methods)}"


def as_code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def page() -> str:
    introduction, _, _ = PAGE.read_text().partition(MARKER)
    parts = [
        introduction + MARKER,
        "## Commands",
        "The lists leave out `--json`, `--home` and the options that name a service.",
        "\n".join(command_lines(typer.main.get_command(create_app()), "")),
        "## Routes",
        *route_sections(),
        "## Python",
        "`import wvprompt` gives these names, and `help()` explains each one.",
        "\n".join(python_lines()),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
