"""`wvprompt trace`: whose copy a leaked file is."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

import wvprompt
from wvprompt.errors import UnavailableError
from wvprompt_cli.access import ACCESS_FILE
from wvprompt_cli.connecting import Developer, Verifier
from wvprompt_cli.options import AsJson, OwnPrompt
from wvprompt_cli.output import note, print_json, print_table, say
from wvprompt_cli.reading import local_file
from wvprompt_cli.verdicts import EXIT_CODES


def trace(
    prompt: OwnPrompt,
    file: Annotated[Path, Argument(help="The leaked file: safetensors, ONNX, NumPy or PyTorch.")],
    verifier: Verifier,
    developer: Developer,
    as_json: AsJson = False,
) -> None:
    """Name the licensee of a leaked file.

    The file is never run, and is sent to no service. No verifier is needed if the receipts lie
    beside the bundle. The exit code is 0 for no_evidence, 3 for copy, and 4 for inconclusive.
    """
    source = local_file(prompt) or wvprompt.Bundle.from_bytes(developer.client.bundle(prompt))
    found = wvprompt.trace(source, file, verifier.client if _answers(verifier) else None)
    if as_json:
        print_json(found)
    else:
        say(f"Verdict: {found.verdict}\n\n{found.summary}\n")
        say(f"File      SHA-256 {found.sha256}")
        say(f"Claim     SHA-256 {found.claim_sha256}")
        say(f"Licences  {found.licences:,}\n")
        if found.tensors:
            rows = [(m.parameter, m.tensor, m.number_format, m.misfit) for m in found.tensors]
            print_table(["parameter", "read from", "as", "misfit"], rows)
            say()
        for caveat in found.caveats:
            say(f"- {caveat}")
    raise Exit(EXIT_CODES[found.verdict])


def _answers(verifier: Verifier) -> bool:
    """Whether a verifier answers. One named by an option must; the default home's need not."""
    # WVPROMPT_HOME names no verifier: a container sets it, whether or not one runs there.
    source = verifier.context.get_parameter_source("home")
    named = verifier.verifier_url or (source and source.name == "COMMANDLINE")
    if not (named or (verifier.home / ACCESS_FILE).exists()):
        return False
    try:
        verifier.client.whoami()
    except UnavailableError:
        if named:
            raise
        note(f"The verifier of {verifier.home} does not answer.")
        return False
    return True
