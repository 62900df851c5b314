"""Options that several commands take, singly or as a group."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ValidationError
from typer import Argument, BadParameter, Option, Typer

from wvprompt.errors import InvalidInputError, explain

M = TypeVar("M", bound=BaseModel)
Commands = Mapping[str, Callable[..., None] | Typer]

DEFAULT_HOME = Path(".wvprompt")

Home = Annotated[
    Path,
    Option(envvar="WVPROMPT_HOME", file_okay=False, help="The folder of the services' data."),
]
AsJson = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
ByLicence = Annotated[
    bool,
    Option(
        "--exit-by-licence",
        help="For a copy, exit with 5 if its use is licensed, 6 if it is not, and 3 if unknown.",
    ),
]
PromptPath = Annotated[Path, Argument(exists=True, dir_okay=False, help="A prompt file.")]
OwnPrompt = Annotated[
    str, Argument(help="A prompt file, its bundle, or a prompt's id at the developer service.")
]
Claim = Annotated[str, Argument(help="A claim's id, or your prompt file or its bundle.")]
Changes = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Change any recipe setting. May be repeated."),
]


def _expand_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command take a group of options as one parameter, whose type is a dataclass.

    Typer is shown each field as an option, and the command gets the filled dataclass.
    """
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: each.annotation for name, each in own.items() if is_dataclass(each.annotation)
    }
    shown: dict[str, inspect.Parameter] = {}
    for name, each in own.items():
        shown |= inspect.signature(groups[name]).parameters if name in groups else {name: each}

    @wraps(command)
    def run(**given: Any) -> None:
        filled = {
            name: group(**{field.name: given[field.name] for field in fields(group)})
            for name, group in groups.items()
        }
        command(**{name: given[name] for name in own if name not in groups}, **filled)

    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in shown.values()]
    # In the help, the command's own options come first. Arguments must keep their order.
    parameters.sort(key=lambda each: each.name not in own and each.default is not each.empty)
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def subcommands(summary: str, commands: Commands, **settings: Any) -> Typer:
    app = Typer(help=summary, no_args_is_help=True, **settings)
    for name, command in commands.items():
        if isinstance(command, Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(_expand_groups(command))
    return app


def validated(model: type[M], **options: object) -> M:
    """Build `model` from the options that are not None, or raise `InvalidInputError`."""
    try:
        return model(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        raise InvalidInputError(explain(error)) from None


def overrides(changes: Sequence[str] | None, **options: object) -> dict[str, Any]:
    """The recipe settings that were given, with `--set` or with an option of their own."""
    given = {name: value for name, value in options.items() if value is not None}
    for change in changes or ():
        name, equals, value = (part.strip() for part in change.partition("="))
        name = name.replace("-", "_")
        if not (name and equals):
            raise BadParameter("--set takes NAME=VALUE, such as --set batch_size=64.")
        if name in given:
            raise BadParameter(f"The setting {name!r} is given twice.")
        given[name] = value
    return given
