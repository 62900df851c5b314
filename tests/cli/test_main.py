import os
import subprocess
import sys

import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st

import wvprompt as package
from tests.cli.running import wvprompt
from tests.servers import WVPROMPT, free_port
from wvprompt_cli.access import Access, Endpoint
from wvprompt_cli.connecting import endpoint
from wvprompt_cli.main import COMMANDS, create_app
from wvprompt_cli.output import print_table, printable


def modules_after(code):
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    done = subprocess.run([sys.executable, "-c", f"{report}\n{code}"], capture_output=True)
    assert done.returncode == 0, done.stderr
    return set(done.stderr.decode().split())


def modules_of(*arguments):
    argv = ["wvprompt", *map(str, arguments)]
    return modules_after(f"from wvprompt_cli.main import main; sys.argv = {argv}; main()")


def test_help_and_the_package_import_nothing_heavy():
    heavy = {"torch", "numpy", "scipy", "httpx", "fastapi", "sqlalchemy", "matplotlib"}
    assert not heavy & modules_of("--help")
    assert not {*heavy, "pydantic"} & modules_after("import wvprompt")


def test_evaluate_imports_no_server_part(prompt, data):
    loaded = modules_of("evaluate", prompt, data, "--held-out")
    assert "torch" in loaded
    assert not {"fastapi", "starlette", "sqlalchemy", "dbos", "wvprompt.server"} & loaded


def test_license_imports_neither_torch_nor_scipy(stack, prompt, tmp_path):
    loaded = modules_of("license", prompt, "Quick Ltd", "--out", tmp_path / "copy.safetensors")
    assert not {"torch", "scipy", "sqlalchemy"} & loaded


def test_every_public_name_resolves():
    assert all(getattr(package, name).__name__ == name for name in package.__all__)
    assert not hasattr(package, "trian")


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(command):
    done = wvprompt(command, "--help")
    assert done.code == 0
    assert done.out.startswith(f"Usage: wvprompt {command}")


def test_each_option_and_argument_is_explained():
    def unexplained(command):
        for child in getattr(command, "commands", {}).values():
            yield from unexplained(child)
        yield from ((command.name, each.name) for each in command.params if not each.help)

    assert not list(unexplained(typer.main.get_command(create_app())))


def test_help_lists_each_command_once_under_its_users():
    sections = wvprompt("--help").out.split("\n\n")[3:]
    listed = {
        heading: [line.split()[0] for line in lines]
        for heading, *lines in map(str.splitlines, sections)
    }
    assert sorted(name for names in listed.values() for name in names) == sorted(COMMANDS)
    assert not any("..." in section for section in sections)
    assert "verify" in next(names for heading, names in listed.items() if "auditors" in heading)


def test_the_shell_completes_a_command():
    asked = {"_WVPROMPT_COMPLETE": "complete_bash", "COMP_WORDS": "wvprompt ver", "COMP_CWORD": "1"}
    assert subprocess.check_output([WVPROMPT], env=os.environ | asked).split() == [b"verify"]


def test_a_missing_or_stopped_service_says_how_to_start_it(tmp_path):
    image = tmp_path / "a.png"
    image.touch()
    command = ["classify", image, "--task", "any", "--home", tmp_path]
    assert wvprompt(*command).fails_with("Start `wvprompt up`")
    stopped = Endpoint(url=f"http://127.0.0.1:{free_port()}", key="key")
    access = Access(provider=stopped, developer=stopped, verifier=stopped)
    (tmp_path / "access.json").write_text(access.model_dump_json())
    assert wvprompt(*command).fails_with("Start the provider with `wvprompt up")


def test_the_homes_key_never_goes_to_another_url(stack, monkeypatch):
    own, other = stack.access.provider, stack.access.verifier.url
    assert endpoint("provider", stack.home, f"{own.url}/") == own
    with pytest.raises(package.WvpromptError, match="WVPROMPT_PROVIDER_KEY"):
        endpoint("provider", stack.home, other)
    monkeypatch.setenv("WVPROMPT_PROVIDER_KEY", "theirs")
    assert endpoint("provider", stack.home, other) == Endpoint(url=other, key="theirs")


@given(st.text(st.characters()))
def test_no_text_reaches_the_terminal_with_a_control_character(text):
    assert not any(byte < 32 or byte == 127 for byte in printable(text).encode())


def test_a_table_shows_markup_and_escapes_as_text(capsys):
    print_table(["class", "n"], [("[bold]森[/] :cat:", 1), ("\x1b[2J\n", 22)])
    assert capsys.readouterr().out.splitlines()[2:] == [
        "[bold]森[/] :cat:  1",
        "\\x1b[2J\\n          22",
    ]
