"""Finds whose copy a leaked file is, without ever running or unpickling the file.

`containers` finds the bytes of each tensor in the file, and `candidates` reads those of the right
size in every number format. The signs are then estimated in one of two ways:

- For code vectors, `estimating` regresses the tensors on them, and needs no torch. `heads` first
  puts a head's classes back in order.
- For trained marks, `adapters` or `values` finds the form, and `answering` runs it on the probes.

None of these sees a licence, so they cannot make a trace accuse wrongly. `verdict` tests the signs.
"""

from importlib.util import find_spec
from pathlib import Path

from wvprompt.client.verifier import VerifierClient
from wvprompt.errors import ConflictError, WvpromptError
from wvprompt.formats.backbone_names import HUB, LOCAL
from wvprompt.formats.bundle import Bundle, load_bundle
from wvprompt.licensing.local import kept_licences
from wvprompt.tracing.containers import raw_tensors, read_file
from wvprompt.tracing.estimating import Estimate, estimate
from wvprompt.tracing.verdict import Draws, Trace, judge

__all__ = ["Trace", "trace"]


def trace(
    prompt: str | Path | Bundle, file: str | Path, verifier: VerifierClient | None = None
) -> Trace:
    """Name the licensee of `file`, among those whom `verifier` or the bundle's receipts know.

    `prompt` is a bundle, its path, or the path of the prompt file beside it. Nothing is written,
    and the verifier receives no part of either file.
    """
    data = read_file(Path(file))
    bundle = prompt if isinstance(prompt, Bundle) else load_bundle(prompt)
    if not (bundle.claim and bundle.bits):
        raise ConflictError("This prompt has no licence code, so no file can be traced to it.")
    if bundle.claim.code_digest not in (None, bundle.code.digest(bundle.prompt)):
        raise ConflictError(
            "The bundle's prompt or code vectors are not those that its claim fixed, so a trace "
            "would prove nothing. Use the bundle that training wrote."
        )
    found = read_signs(bundle, data)

    digest, claims = bundle.claim.digest(), list(verifier.claims()) if verifier else []
    draws = Draws(bundle.claim.bits)
    if verifier:
        account = verifier.whoami().account
        for info in claims:
            if (info.owner, info.digest) == (account, digest):
                draws.add(verifier.licences(info.id), info)
    if not isinstance(prompt, Bundle):
        draws.add(kept_licences(Path(prompt), digest, claims))
    # timm fixes its own models' settings. Other backbones keep theirs in files that may be changed.
    backbone = bundle.prompt.header.backbone
    fixed = not (bundle.marking and (HUB.fullmatch(backbone) or LOCAL.fullmatch(backbone)))
    return judge(bundle.claim, data, found, draws, settings_fixed=fixed)


def read_signs(bundle: Bundle, data: bytes) -> Estimate:
    raws = raw_tensors(data)
    if bundle.marking is None:
        return estimate(bundle, raws)
    if find_spec("torch") is None:
        raise WvpromptError(
            "This prompt's marks are read from a file's answers, which needs the full install, and "
            "you have the light one. Run `pip install .` in the clone."
        )
    from wvprompt.tracing.answering import estimate_by_answers

    return estimate_by_answers(bundle, raws)
